// Appends records to the shared log, once for each path and kind of access.
#include "observer.h"

__thread bool is_muted;

// Zero while it is not known.
static uint64_t working_folder;

// The process that loaded this library. Any other that logs through it has been forked from that one.
static uint32_t first_process;

// The set of hashes is a series of ever larger tables, so that a small job touches few pages. A hash is sought in one
// cache line of each.
static const uint64_t LEVELS[] = {1 << 13, 1 << 16, 1 << 21};
enum { LINE = 8 };

uint64_t hash(uint64_t seed, const char *text, size_t length) {
  for (;; text += 8, length -= 8) {
    uint64_t word = 0;
    if (length >= 8) {
      memcpy(&word, text, 8);
    } else {
      for (size_t at = 0; at < length; at++) word |= (uint64_t)(uint8_t)text[at] << 8 * at;
    }
    __uint128_t product = (__uint128_t)(seed ^ word ^ 0x2d358dccaa6c78a5) * 0x9e3779b97f4a7c15;
    seed = (uint64_t)product ^ (uint64_t)(product >> 64);
    if (length < 8) return seed;
  }
}

uint64_t working_folder_hash(void) {
  if (!working_folder) {
    struct stat found = {0};
    status_of(AT_FDCWD, "", &found);
    working_folder = found.st_ino ^ found.st_dev << 40;
  }
  return working_folder;
}

void forget_working_folder(void) { working_folder = 0; }

// Whether the set has this key. With `adds`, it has from now on, unless it is full.
static bool has(uint64_t key, bool adds) {
  uint64_t *table = shared->keys;
  for (size_t level = 0; level < LENGTH(LEVELS); table += LEVELS[level++]) {
    uint64_t *line = table + (key >> 8) % (LEVELS[level] / LINE) * LINE;
    for (int at = 0; at < LINE; at++) {
      uint64_t held = __atomic_load_n(line + at, __ATOMIC_RELAXED);
      if (!held && (!adds || __atomic_compare_exchange_n(line + at, &held, key, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))) {
        return false;
      }
      if (held == key) return true;
    }
  }
  return false;
}

static bool is_kernels(const char *path) {
  return starts_with(path, "/proc/") || starts_with(path, "/sys/") ||
         (starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/"));
}

// Writes the path of an open folder or of the working one, and gives its length.
static long path_of(int folder, char *path) {
  if (folder == AT_FDCWD) return kernel(SYS_getcwd, (long)path, PATH_MAX, 0, 0) - 1;
  char link[32] = "/proc/self/fd/";
  int end = strlen(link) + 1;
  for (int rest = folder; rest > 9; rest /= 10) end++;
  for (int rest = folder; !link[strlen("/proc/self/fd/")]; rest /= 10) link[--end] = '0' + rest % 10;
  return kernel(SYS_readlinkat, AT_FDCWD, (long)link, (long)path, PATH_MAX);
}

// Zero unless processes are told apart.
static uint32_t this_process(void) { return config.by_process ? kernel(SYS_getpid, 0, 0, 0, 0) : 0; }

__attribute__((noinline)) static void append(Kind kind, int folder, const char *path, const struct stat *found) {
  char base[PATH_MAX + 1];
  long base_length = *path == '/' ? 0 : path_of(folder, base);
  if (base_length < 0) return;
  if (base_length > 0) base[base_length++] = '/';
  if (is_kernels(base_length > 0 ? (base[base_length] = 0, base) : path)) return;
  struct stat own;
  if (!found && (kind == READ || kind == RUN || kind == LOADED || kind == NAMED)) {
    if (!status_of(folder, path, &own)) return;
    found = &own;
  }
  size_t path_length = strlen(path);
  uint32_t length = (sizeof(Record) + base_length + path_length + 8) & ~7;
  uint64_t at = __atomic_fetch_add(&shared->length, length, __ATOMIC_RELAXED);
  if (at + length > shared->capacity) return;
  Record *record = (Record *)((char *)shared + shared->records_offset + at);
  // A read maps the pages around this one too, where a write would fault on each.
  (void)*(volatile char *)record;
  // The length comes first and the kind last, so that the record of a process that is killed here can be passed over.
  __atomic_store_n(&record->length, length, __ATOMIC_RELAXED);
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  if (found) {
    record->inode = found->st_ino;
    record->size = found->st_size;
    record->modified = found->st_mtim.tv_sec * 1000000000ull + found->st_mtim.tv_nsec;
  }
  record->reader = reader;
  record->process = this_process();
  memcpy(record->path, base, base_length);
  memcpy(record->path + base_length, path, path_length);
  __atomic_store_n(&record->kind, kind, __ATOMIC_RELEASE);
}

static bool is_logged(const char *path) { return shared && !is_silent && !is_muted && path && *path; }

static uint64_t key_of(uint64_t seed, int folder, const char *path) {
  struct stat base;
  if (*path != '/' && folder == AT_FDCWD) {
    seed ^= working_folder_hash() << 8;
  } else if (*path != '/' && status_of(folder, "", &base)) {
    seed ^= (base.st_ino ^ base.st_dev << 40) << 8;
  }
  return hash(hash(seed, "", 0), path, strlen(path)) | 1;
}

// The same for one kind of access. Every compiler reads the system's headers, so those are logged only once.
static uint64_t access_key(uint64_t seed, Kind kind, int folder, const char *path) {
  bool is_per_process = config.by_process && (kind == READ || kind == WRITTEN || kind == RUN || kind == LOADED) &&
                        !starts_with(path, "/usr/include/") && !starts_with(path, "/usr/lib/");
  return key_of((uint64_t)(is_per_process ? this_process() : 0) << 32 | seed | kind << 2 | reader, folder, path);
}

// Logs a process id or a pipe's inode, in the place of a file's inode.
static void note_number(Kind kind, uint64_t number) {
  if (!has(hash(hash((uint64_t)this_process() << 32 | kind, "", 0) ^ number, "", 0) | 1, true)) {
    append(kind, AT_FDCWD, "/", &(struct stat){.st_ino = number});
  }
}

void note_start(void) {
  if (!shared || !config.by_process) return;
  first_process = this_process();
  note_number(PARENT, kernel(SYS_getppid, 0, 0, 0, 0));
  struct stat found;
  if (status_of(STDIN_FILENO, "", &found) && S_ISFIFO(found.st_mode)) note_number(PIPE_IN, found.st_ino);
  if (status_of(STDOUT_FILENO, "", &found) && S_ISFIFO(found.st_mode)) note_number(PIPE_OUT, found.st_ino);
}

void note(Kind kind, int folder, const char *path, const struct stat *found) {
  if (!is_logged(path)) return;
  int saved = errno;
  // A look at a file's status counts for more than a test that it exists, so the test must not hide it.
  bool saw_status = kind == SEEN && found;
  uint64_t key = access_key(saw_status << 7, kind, folder, path);
  if (!has(key, false)) {
    if (first_process && this_process() != first_process) note_number(PARENT, first_process);
    append(kind, folder, path, found);
    has(key, true);
  }
  errno = saved;
}

__attribute__((noinline)) static void note_real_path(int file) {
  char real[PATH_MAX + 1];
  long length = path_of(file, real);
  real[length > 0 ? length : 0] = 0;
  if (*real == '/') note(READ, AT_FDCWD, real, NULL);
}

void note_read(int file, int folder, const char *path) {
  if (!is_logged(path)) return;
  int saved = errno;
  struct stat found;
  // The open file's status is quicker to get than the path's.
  if (!has(access_key(0, READ, folder, path), false) && kernel(SYS_fstat, file, (long)&found, 0, 0) == 0) {
    note(READ, folder, path, &found);
  }
  // Paths are resolved when the job has ended. By then a link that it made may be gone, or may lead elsewhere.
  if (shared->links && !has(key_of(hash(shared->links, "", 0), folder, path), true)) note_real_path(file);
  errno = saved;
}

void note_in(Kind kind, const char *folder, size_t length, const char *name) {
  char path[PATH_MAX];
  if (length == 0) folder = ".", length = 1;
  if (length + strlen(name) + 2 > sizeof path) return;
  memcpy(path, folder, length);
  path[length] = '/';
  strcpy(path + length + 1, name);
  note(kind, AT_FDCWD, path, NULL);
}

void note_call(bool succeeded, Kind kind, int folder, const char *path, const struct stat *found) {
  if (succeeded) {
    note(kind, folder, path, found);
  } else if (errno == ENOENT) {
    note(MISSING, folder, path, NULL);
  }
}
