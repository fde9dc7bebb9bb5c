// Replacements of the functions that start programs. Each has the new program observed in the way that suits it.
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>

#include "observer.h"

// A command that has run this often in a row, while nothing new was logged, is no longer followed. So the loop of a
// benchmark harness times it as it is.
enum { QUIET_RUNS = 32 };
// Linux takes no longer argument.
enum { ARGUMENT_BYTES = 128 << 10 };

// The originals of `execve`, and of `posix_spawn`.
typedef int Exec(const char *, char *const *, char *const *);
typedef int Spawn(pid_t *, const char *, const void *, const void *, char *const *, char *const *);

typedef struct {
  // The file or, if it `searches`, a name to find in PATH.
  const char *file;
  bool searches;
  char *const *argv;
  char *const *env;
  // One of the two, and the further arguments of the second.
  Exec *exec;
  Spawn *spawn;
  pid_t *child;
  const void *actions, *attributes;
} Call;

static int perform(const Call *call, const char *file, char *const *env) {
  if (!call->spawn) return call->exec(file, call->argv, env);
  return call->spawn(call->child, file, call->actions, call->attributes, call->argv, env);
}

static uint64_t hash_list(uint64_t seed, char *const *list) {
  for (; list && *list; list++) {
    // hyperfine changes its own variables in each run, to move the stack.
    if (!starts_with(*list, "HYPERFINE_")) seed = hash(seed, *list, strlen(*list));
  }
  return seed;
}

static bool has_run_quietly(char *const *argv, char *const *env) {
  // After `vfork`, the parent and the child keep their working folders in the same place.
  forget_working_folder();
  // What comes through a pipe may differ each time, and each pipe has its own inode.
  struct stat input = {0};
  status_of(STDIN_FILENO, "", &input);
  uint64_t key = hash_list(hash_list(working_folder_hash() + input.st_ino, argv), env);
  forget_working_folder();
  Repeat *repeat = shared->repeats + key % REPEATS;
  uint64_t log_length = __atomic_load_n(&shared->length, __ATOMIC_RELAXED);
  uint64_t runs = repeat->key == key && repeat->log_length == log_length ? repeat->runs + 1 : 0;
  *repeat = (Repeat){key, log_length, runs};
  return runs >= QUIET_RUNS;
}

// Harnesses time `sh -c ''` a few times, to subtract the shell's own start.
static bool is_empty_command(char *const *argv) { return count(argv) == 3 && !strcmp(argv[1], "-c") && !*argv[2]; }

// In another user's process or another namespace, the library or the log may be out of reach, and paths may mean other
// files.
static bool is_within_reach(void) {
  struct stat root;
  struct shmid_ds segment;
  return geteuid() == config.user && shmctl(config.segment, IPC_STAT, &segment) == 0 &&
         status_of(AT_FDCWD, "/", &root) && root.st_dev == config.root_device &&
         root.st_ino == config.root_inode && kernel(SYS_faccessat, AT_FDCWD, (long)config.library, R_OK, 0) == 0;
}

// Finds the file as the C library will, and leaves its path in `path`.
static Method find(const Call *call, char *path) {
  size_t name_length = strlen(call->file);
  if (name_length >= PATH_MAX) return ABSENT;
  if (!call->searches || strchr(call->file, '/')) return method_for(strcpy(path, call->file), 0);
  const char *folder = value_in(environ, "PATH=");
  for (folder = folder ? folder : "/bin:/usr/bin";; folder++) {
    size_t length = strcspn(folder, ":");
    if (length + name_length + 2 <= PATH_MAX) {
      strcpy(stpcpy(mempcpy(path, folder, length), length ? "/" : "./"), call->file);
      Method method = method_for(path, 0);
      if (method != ABSENT) return method;
    }
    folder += length;
    if (!*folder) return ABSENT;
  }
}

// Logs a program whose accesses are not seen, and the absolute paths in its arguments.
static void note_unfollowed(const char *path, char *const *argv) {
  char word[PATH_MAX];
  note(UNFOLLOWED, AT_FDCWD, path, NULL);
  for (; argv && *argv; argv++) {
    for (const char *rest = *argv; *rest; rest += !!*rest) {
      size_t length = strcspn(rest, " \t\n\"'=:,;");
      if (*rest == '/' && length < sizeof word) {
        *(char *)mempcpy(word, rest, length) = 0;
        note(NAMED, AT_FDCWD, word, NULL);
      }
      rest += length;
    }
  }
}

static bool mentions_container(char *const *list) {
  while (list && *list && !strstr(*list, "--container") && !strstr(*list, "_CONTAINER")) list++;
  return list && *list;
}

static int perform_observed(const Call *call, const char *file, const char *orders) {
  char *list[count(call->env) + 3], text[room_to_inject(call->env)];
  inject(call->env, orders, list, text);
  return perform(call, file, list);
}

// Gives what the C library's function does.
static int follow(const Call *call) {
  if (!shared || !call->file || is_empty_command(call->argv) || has_run_quietly(call->argv, call->env)) {
    return perform(call, call->file, call->env);
  }
  char orders[sizeof ORDERS + PATH_MAX + 1] = ORDERS, *path = orders + sizeof ORDERS;
  Method method = find(call, path);
  if (method != ABSENT && (!is_within_reach() || (method == BY_SECCOMP && !config.has_seccomp))) method = NOT_AT_ALL;
  bool is_srun = method == BY_PRELOAD && !strcmp(name_of(path), "srun");
  if (method == NOT_AT_ALL || is_srun) note_unfollowed(path, call->argv);
  forget_working_folder();

  if (method == BY_PRELOAD) {
    // Slurm's daemon starts the tasks, with the variables that `srun` had. Those on this node can reach the log.
    bool keeps_variable = is_srun && config.follows_srun && !mentions_container(call->argv) && !mentions_container(call->env);
    strcpy(orders + strlen(ORDERS), (char[]){keeps_variable ? KEEP_PRELOAD : UNDER_PYTHON, 0});
    return perform_observed(call, call->file, keeps_variable || is_under_python ? orders : NULL);
  }
  if (method == BY_SECCOMP) {
    orders[strlen(ORDERS)] = LAUNCH;
    if (perform_observed(call, config.launcher, orders) == 0) return 0;
    note_unfollowed(path, call->argv);
  }
  int result = perform(call, call->file, call->env);
  // `posix_spawn` may change the folder before it looks for the file.
  if (method == ABSENT && result == 0) note_unfollowed(call->file, call->argv);
  return result;
}

REPLACE(int, execve, const char *file, char *const *argv, char *const *env) {
  return follow(&(Call){.file = file, .argv = argv, .env = env, .exec = ORIGINAL(execve)});
}
REPLACE(int, execvpe, const char *file, char *const *argv, char *const *env) {
  return follow(&(Call){.file = file, .searches = true, .argv = argv, .env = env, .exec = ORIGINAL(execvpe)});
}
REPLACE(int, execv, const char *file, char *const *argv) { return our_execve(file, argv, environ); }
REPLACE(int, execvp, const char *file, char *const *argv) { return our_execvpe(file, argv, environ); }
REPLACE(int, posix_spawn, pid_t *child, const char *file, const void *actions, const void *attributes, char *const *argv,
        char *const *env) {
  return follow(&(Call){file, false, argv, env, NULL, ORIGINAL(posix_spawn), child, actions, attributes});
}
REPLACE(int, posix_spawnp, pid_t *child, const char *file, const void *actions, const void *attributes,
        char *const *argv, char *const *env) {
  return follow(&(Call){file, true, argv, env, NULL, ORIGINAL(posix_spawnp), child, actions, attributes});
}
REPLACE(int, fexecve, int file, char *const *argv, char *const *env) {
  note_unfollowed(count(argv) ? argv[0] : "fexecve", argv);
  return ORIGINAL(fexecve)(file, argv, env);
}
REPLACE(int, execveat, int folder, const char *file, char *const *argv, char *const *env, int flags) {
  note_unfollowed(count(argv) ? argv[0] : "execveat", argv);
  return ORIGINAL(execveat)(folder, file, argv, env, flags);
}

// `execl` and its kin, whose arguments end with a null that the variables may follow.
static int follow_listed(const char *file, bool searches, bool has_env, const char *first, va_list rest) {
  va_list counted;
  va_copy(counted, rest);
  size_t number = 0;
  for (const char *each = first; each; each = va_arg(counted, char *)) number++;
  va_end(counted);
  char *argv[number + 1];
  argv[0] = (char *)first;
  for (size_t at = 1; at <= number; at++) argv[at] = va_arg(rest, char *);
  char *const *env = has_env ? va_arg(rest, char *const *) : environ;
  return (searches ? our_execvpe : our_execve)(file, argv, env);
}

#define REPLACE_LISTED(name, searches, has_env)                       \
  REPLACE(int, name, const char *file, const char *first, ...) {      \
    va_list rest;                                                     \
    va_start(rest, first);                                            \
    int result = follow_listed(file, searches, has_env, first, rest); \
    va_end(rest);                                                     \
    return result;                                                    \
  }
REPLACE_LISTED(execl, false, false)
REPLACE_LISTED(execlp, true, false)
REPLACE_LISTED(execle, false, true)

static char *quote(char *end, const char *text) {
  for (*end++ = '\''; *text; text++) end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
  return stpcpy(end, "'");
}

// `system` and `popen` start their shell from within the C library. This gives a command for that shell which starts an
// observed one, or null if there is to be none. The caller frees it.
static char *observed_command(const char *command) {
  char *argv[] = {"sh", "-c", (char *)command, NULL};
  if (!shared || !command || !*command || has_run_quietly(argv, environ)) return NULL;
  size_t size = 4 * (strlen(command) + strlen(config.library)) + 256;
  bool can_follow = size < ARGUMENT_BYTES && method_for("/bin/sh", 0) == BY_PRELOAD && is_within_reach();
  char *text = can_follow ? malloc(size) : NULL;
  if (!text) return note_unfollowed("/bin/sh", argv), NULL;
  char *end = quote(stpcpy(text, "export " PRELOAD "\"${LD_PRELOAD+$LD_PRELOAD:}\""), config.library);
  if (is_under_python) end = stpcpy(stpcpy(end, " " ORDERS), (char[]){UNDER_PYTHON, 0});
  strcpy(quote(stpcpy(end, "; exec /bin/sh -c "), command), " sh");
  return text;
}

REPLACE(int, system, const char *command) {
  char *observed = observed_command(command);
  int status = ORIGINAL(system)(observed ? observed : command);
  free(observed);
  return status;
}
REPLACE(FILE *, popen, const char *command, const char *mode) {
  char *observed = observed_command(command);
  FILE *stream = ORIGINAL(popen)(observed ? observed : command, mode);
  free(observed);
  return stream;
}
