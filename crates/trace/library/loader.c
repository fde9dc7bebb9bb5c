// Logs the shared libraries that a process has loaded, and where the loader would have found others first.
//
// The loader opens files without the C library. `LD_AUDIT` would report them, but it leaves programs too little
// thread-local storage for libraries such as jemalloc.
#include <link.h>
#include <sys/auxv.h>

#include "observer.h"

// How many objects had been loaded when they were last logged.
static unsigned long long logged;
static pid_t first_process;

// Logs a library's name in each folder that is searched before the system's, up to the one that has it.
static void note_search(const char *name, const char *found) {
  const char *lists[] = {value_in(environ, "LD_LIBRARY_PATH="), "/usr/local/lib"};
  for (int list = 0; list < 2; list++) {
    for (const char *folder = lists[list]; folder && *folder; folder += !!*folder) {
      size_t length = strcspn(folder, ":;");
      if (found && !strncmp(found, folder, length) && found + length + 1 == name) return;
      note_in(SEARCHED, folder, length, name);
      folder += length;
    }
  }
}

static int note_object(struct dl_phdr_info *object, size_t size, void *loads) {
  *(unsigned long long *)loads = object->dlpi_adds;
  const char *path = object->dlpi_name, *name = name_of(path);
  if (name != path && strcmp(path, config.library)) {
    note(LOADED, AT_FDCWD, path, NULL);
    if (starts_with(name, "lib")) note_search(name, path);
  }
  return object->dlpi_adds == logged;
}

void note_libraries(void) {
  int saved = errno;
  unsigned long long loads = 0;
  if (!logged) {
    first_process = getpid();
    note(RUN, AT_FDCWD, (const char *)getauxval(AT_EXECFN), NULL);
  }
  dl_iterate_phdr(note_object, &loads);
  logged = loads;
  errno = saved;
}

// A library's start-up code calls this hook of the profiler's, if something defines it. So a server's libraries are
// logged though it is killed before it exits.
__attribute__((visibility("default"))) void __gmon_start__(void) {
  if (logged) note_libraries();
}

// A task that `srun` starts gets this library whatever it was built with. AddressSanitizer refuses that by default.
__attribute__((visibility("default"))) const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

// After `fork`, a thread that is gone may hold the lock on the list of libraries.
__attribute__((destructor)) static void end(void) {
  if (getpid() == first_process) note_libraries();
}

__attribute__((noinline)) static void note_request(const char *name) {
  const char *libc = "/lib/" SYSTEM_LIBRARIES;
  if (strchr(name, '/')) {
    note(SEARCHED, AT_FDCWD, name, NULL);
    note(LOADED, AT_FDCWD, name, NULL);
    return;
  }
  note_search(name, NULL);
  note_in(SEARCHED, libc, strlen(libc), name);
  note_in(SEARCHED, "/lib64", strlen("/lib64"), name);
}

// `dlopen` searches its caller's run path, and finds its caller by the return address. So the original must be reached
// by a jump, which the compiler makes of a call in this position.
REPLACE(void *, dlopen, const char *name, int flags) {
  __typeof__(&our_dlopen) call = ORIGINAL(dlopen);
  if (name) note_request(name);
  return call(name, flags);
}

// A library that needs a missing one fails to load, and only the message says which one that is.
REPLACE(char *, dlerror, void) {
  char *message = ORIGINAL(dlerror)(), name[NAME_MAX + 1];
  size_t length = message ? strcspn(message, ":/") : 0;
  if (length > 0 && length < sizeof name && message[length] == ':') {
    *(char *)mempcpy(name, message, length) = 0;
    if (strstr(name, ".so")) note_request(name);
  }
  return message;
}

// The second call frees the message.
void clear_loader_error(void) {
  while (ORIGINAL(dlerror)()) continue;
}
