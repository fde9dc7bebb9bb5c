// Logs the shared libraries that a process has loaded, and where the loader would have found others first.
//
// The loader opens files without the C library. `LD_AUDIT` would report them, but it leaves programs too little
// thread-local storage for libraries such as jemalloc.
#include <link.h>
#include <sys/auxv.h>

#include "observer.h"

// How many objects had been loaded when they were last logged.
static unsigned long long logged;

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
  if (!logged) note(RUN, AT_FDCWD, (const char *)getauxval(AT_EXECFN), NULL);
  dl_iterate_phdr(note_object, &loads);
  logged = loads;
  errno = saved;
}

// A library's start-up code calls this hook of the profiler's, if something defines it. So a server's libraries are
// logged though it is killed before it exits.
REPLACE(void, __gmon_start__, void) {
  if (logged) note_libraries();
}

// A task that `srun` starts gets this library whatever it was built with. AddressSanitizer refuses that by default.
REPLACE(const char *, __asan_default_options, void) { return "verify_asan_link_order=0"; }

__attribute__((destructor)) static void end(void) { note_libraries(); }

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
