// What happens when a process loads this library.
#include <dlfcn.h>
#include <sys/shm.h>

#include "observer.h"

Config config = {.marker = "ixbuild observer config"};
Header *shared;
Reader reader;
bool is_under_python, is_silent;
static bool has_started;

// The linker gathers the `Original` of every replacement between these.
extern Original __start_originals[], __stop_originals[];

// Where the C library has several versions of a function, `dlsym` may give the oldest, and it gives none that is only
// kept for old programs.
static const char *const CURRENT[][2] = {{"realpath", "GLIBC_2.3"}, {"posix_spawn", "GLIBC_2.15"}, {"posix_spawnp", "GLIBC_2.15"},
                                         {"glob", "GLIBC_2.27"},    {"glob64", "GLIBC_2.27"},      {"nftw", "GLIBC_2.3.3"},
                                         {"nftw64", "GLIBC_2.3.3"}};
static const char *const FORMER[] = {"GLIBC_2.2.5", "GLIBC_2.4", "GLIBC_2.17"};

// Stands for a function that this C library is too old to have.
static long unsupported(void) { return errno = ENOSYS, -1; }

static void *find_original(const char *name) {
  void *found = NULL;
  for (size_t at = 0; !found && at < LENGTH(CURRENT); at++) {
    if (!strcmp(name, CURRENT[at][0])) found = dlvsym(RTLD_NEXT, name, CURRENT[at][1]);
  }
  if (!found) found = dlsym(RTLD_NEXT, name);
  for (size_t at = 0; !found && at < LENGTH(FORMER); at++) found = dlvsym(RTLD_NEXT, name, FORMER[at]);
  return found ? found : (void *)unsupported;
}

// Other libraries' constructors may call a replacement before this library's has run.
static void start(void) {
  int saved = errno;
  // A look-up that fails allocates memory, and an allocator may then open a file. So each function is found on demand
  // while this runs.
  has_started = true;
  // `dlsym` takes the loader's lock and clears its last error, so it is called for every function now.
  for (Original *each = __start_originals; each < __stop_originals; each++) original_of(each);
  clear_loader_error();
  // On another machine the segment's number means another segment, or none.
  Header *header = shmat(config.segment, NULL, 0);
  if (header != (void *)-1 && header->token == config.token) {
    shared = header;
  } else if (header != (void *)-1) {
    shmdt(header);
  }
  errno = saved;
}

void *original_of(Original *function) {
  if (!has_started) start();
  if (!function->address) function->address = find_original(function->name);
  return function->address;
}

__attribute__((constructor)) static void begin(int argc, char **argv) {
  if (!has_started) start();
  int saved = errno;
  const char *orders = take_orders();
  if (*orders == LAUNCH) launch(orders + 1, argv);
  const char *name = argc > 0 ? name_of(argv[0]) : "";
  bool is_shell = !strcmp(name, "bash") || !strcmp(name, "sh") || !strcmp(name, "dash");
  is_under_python = *orders == UNDER_PYTHON || is_python();
  reader = is_python() ? PYTHON : is_shell && !is_under_python ? SHELL : OTHER;
  note_start();
  note_libraries();
  is_silent = !strcmp(name, "git") && is_only_asking_git(argc, argv);
  errno = saved;
}
