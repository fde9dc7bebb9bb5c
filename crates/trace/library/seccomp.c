// Starts a program that cannot load this library under a seccomp filter. The kernel then reports to ixbuild which
// files the program and its descendants open, run and look for. `../src/seccomp.rs` is the other side.
#include <linux/audit.h>
#include <linux/filter.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "observer.h"

// From <linux/seccomp.h>, whose older versions lack them.
enum { SET_FILTER = 1, KEEP_SPECULATION = 4, NEW_LISTENER = 8, IGNORE_SIGNALS = 32 };
enum { ALLOW = 0x7fff0000, NOTIFY = 0x7fc00000, NUMBER_AT = 0, ARCHITECTURE_AT = 4, ARGUMENTS_AT = 16 };
enum { OPENAT2 = 437, FACCESSAT2 = 439 };

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define OLDER_CALLS SYS_open, SYS_stat, SYS_access,
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define OLDER_CALLS
#endif

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
// A look-up is let through if it is of an open file or does not follow links, as those of a walk through a tree are.
#define NOTIFY_LOOK_UP(number, flags_argument)                                       \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4), LOAD(ARGUMENTS_AT + 8 * flags_argument), \
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, 0, 1), RETURN(ALLOW), RETURN(NOTIFY)

static const int CALLS[] = {OLDER_CALLS SYS_openat, OPENAT2, SYS_execve, SYS_execveat, SYS_faccessat, FACCESSAT2};
static const struct sock_filter START[] = {
    LOAD(ARCHITECTURE_AT),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0),
    RETURN(ALLOW),
    LOAD(NUMBER_AT),
    NOTIFY_LOOK_UP(SYS_newfstatat, 3),
    NOTIFY_LOOK_UP(SYS_statx, 2),
};

// Gives the descriptor on which the kernel reports, or -1.
static int install_filter(void) {
  struct sock_filter code[LENGTH(START) + LENGTH(CALLS) + 2], *next = mempcpy(code, START, sizeof START);
  for (size_t at = 0; at < LENGTH(CALLS); at++) {
    *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALLS[at], LENGTH(CALLS) - at, 0);
  }
  next[0] = (struct sock_filter)RETURN(ALLOW);
  next[1] = (struct sock_filter)RETURN(NOTIFY);
  struct sock_fprog program = {LENGTH(code), code};
  // Without KEEP_SPECULATION, older kernels slow the processor down for a filtered program.
  long flags = NEW_LISTENER | KEEP_SPECULATION | IGNORE_SIGNALS;
  for (int attempt = 0; attempt < 3; attempt++) {
    int listener = kernel(SYS_seccomp, SET_FILTER, flags, (long)&program, 0);
    if (listener >= 0) return listener;
    if (errno == EINVAL) flags &= ~IGNORE_SIGNALS;
    // Only root may have a filter and still gain privileges.
    if (errno == EACCES) prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  }
  return -1;
}

static bool send_descriptor(int connection, int descriptor) {
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof descriptor)];
  } control = {.header = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
  struct iovec text = {"", 1};
  struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  return sendmsg(connection, &message, MSG_NOSIGNAL) == 1;
}

_Noreturn void launch(const char *path, char **argv) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "ixbuild-%lx", (unsigned long)config.socket);
  int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  // A filter that nobody listens to would fail every call, so the connection comes first.
  bool is_connected = connect(connection, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0;
  int listener = is_connected ? install_filter() : -1;
  if (listener < 0 || !send_descriptor(connection, listener)) note(UNFOLLOWED, AT_FDCWD, path, NULL);
  kernel(SYS_execve, (long)path, (long)argv, (long)environ, 0);
  perror(path);
  _exit(126);
}
