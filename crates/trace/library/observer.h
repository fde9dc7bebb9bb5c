// The library that is preloaded into every process of a job, to log the paths that the process uses.
//
// It must not change what the job does. So it keeps `errno`, holds no file open, takes no lock, and outside `system`
// and `popen` allocates no memory, which makes it safe in signal handlers and after `vfork`. It makes its own system
// calls directly, since it replaces the C library's functions for them.
//
// `Config`, `Header`, `Record`, `Kind` and `Reader` have counterparts in `../src/log.rs`.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// The variable by which a process tells the program that it starts how to go on. It is removed before `main`.
#define ORDERS "IXBUILD_OBSERVER="
#define PRELOAD "LD_PRELOAD="
// A Python program is among the ancestors.
#define UNDER_PYTHON 'p'
// Leave this library in `LD_PRELOAD`.
#define KEEP_PRELOAD 'k'
// Start the program whose path follows, under seccomp.
#define LAUNCH 'x'

#if defined(__x86_64__)
#define SYSTEM_LIBRARIES "x86_64-linux-gnu"
#else
#define SYSTEM_LIBRARIES "aarch64-linux-gnu"
#endif

// ixbuild fills this in when it writes the library out for one job.
typedef struct {
  char marker[24];
  uint64_t token, socket;
  int32_t segment;
  uint32_t user;
  uint64_t root_device, root_inode;
  bool has_seccomp, follows_srun;
  // Log each process's reads and writes apart, with its parent and its pipes.
  bool by_process;
  char library[1024];
  // A dynamically linked program. This library takes it over before its `main`, to start another under seccomp.
  char launcher[1024];
} Config;

typedef enum {
  READ = 1,
  WRITTEN,
  SEEN,
  MISSING,
  SEARCHED,
  LISTED,
  WALKED,
  RUN,
  LOADED,
  MODULE_FOUND,
  MODULE_MISSING,
  NAMED,
  UNFOLLOWED,
  UNPRIVILEGED,
  PARENT,
  PIPE_IN,
  PIPE_OUT,
} Kind;

typedef enum { OTHER, SHELL, PYTHON } Reader;

typedef struct {
  uint32_t length;
  uint8_t kind, reader;
  uint32_t process;
  uint64_t inode, size;
  int64_t modified;
  char path[];
} Record;

typedef struct {
  uint64_t key, log_length, runs;
} Repeat;

enum { REPEATS = 256, PROGRAMS = 1024 };

// The start of the memory that the job's processes share. The records follow it.
typedef struct {
  uint64_t token, capacity, length, records_offset;
  // How many symbolic links the job has made.
  uint64_t links;
  Repeat repeats[REPEATS];
  // How each program can be followed, in the low bits of a hash of its file's identity.
  uint64_t programs[PROGRAMS];
  // The set of the records' hashes.
  uint64_t keys[];
} Header;

extern Config config;
// Null in a process that does not log.
extern Header *shared;
extern Reader reader;
extern bool is_under_python;
// This process's calls are not logged, or this thread's.
extern bool is_silent;
extern __thread bool is_muted __attribute__((tls_model("initial-exec")));

#define LENGTH(array) (sizeof(array) / sizeof *(array))

// The function that the job would have called in place of one of this library's.
typedef struct {
  const char *name;
  void *address;
} Original;

void *original_of(Original *function);

// Defines the replacement of a function. Its C name differs, so that no header's declaration is in the way.
#define REPLACE(type, name, ...)                                                                  \
  __attribute__((section("originals"), used)) static Original original_##name = {#name, NULL};   \
  __attribute__((visibility("default"))) type our_##name(__VA_ARGS__) __asm__(#name);            \
  type our_##name(__VA_ARGS__)
#define ORIGINAL(name) ((__typeof__(&our_##name))original_of(&original_##name))

// Defines a replacement that calls the original, and then runs a statement that can use its `result`.
#define UNPACK(...) __VA_ARGS__
#define WRAP(type, name, parameters, arguments, after) \
  REPLACE(type, name, UNPACK parameters) {             \
    type result = ORIGINAL(name) arguments;            \
    after;                                             \
    return result;                                     \
  }
// The same for a function that has a twin, as `open` has `open64`.
#define WRAP_64(type, name, ...) WRAP(type, name, __VA_ARGS__) WRAP(type, name##64, __VA_ARGS__)

long kernel(long number, long a, long b, long c, long d);

static inline bool status_of(int folder, const char *path, struct stat *found) {
  return kernel(SYS_newfstatat, folder, (long)path, (long)found, *path ? 0 : AT_EMPTY_PATH) == 0;
}

static inline bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static inline const char *name_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

// log.c
uint64_t hash(uint64_t seed, const char *text, size_t length);
// Logs a path, which may be relative to the open `folder`, unless it has been. `found` is its status, if that is known.
void note(Kind kind, int folder, const char *path, const struct stat *found);
// Logs the path that is `length` bytes of `folder`, a slash and `name`.
void note_in(Kind kind, const char *folder, size_t length, const char *name);
// Logs a path that has been opened for reading, as `file`.
void note_read(int file, int folder, const char *path);
// Logs a call's path: as `kind` if the call succeeded, and as missing if it found no such file.
void note_call(bool succeeded, Kind kind, int folder, const char *path, const struct stat *found);
// Logs this process's parent, and the pipes that are its standard input and output.
void note_start(void);
uint64_t working_folder_hash(void);
void forget_working_folder(void);

// environment.c
const char *take_orders(void);
size_t count(char *const *list);
const char *value_in(char *const *env, const char *name);
size_t room_to_inject(char *const *env);
void inject(char *const *env, const char *orders, char **list, char *text);

// programs.c
typedef enum { ABSENT = 1, BY_PRELOAD, BY_SECCOMP, NOT_AT_ALL } Method;
Method method_for(const char *path, int depth);
bool is_only_asking_git(int argc, char **argv);

// loader.c
void note_libraries(void);
void clear_loader_error(void);

// python.c
bool is_python(void);
void watch_imports(void);

// seccomp.c
_Noreturn void launch(const char *path, char **argv);
