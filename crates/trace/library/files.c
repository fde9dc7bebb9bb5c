// Replacements of the functions that open, look up, list and change files. Each calls the original, and logs the path.
#include <dirent.h>
#include <glob.h>
#include <stdio.h>

#include "observer.h"

#define HERE AT_FDCWD

static void opened(int file, int folder, const char *path, int flags) {
  bool is_new = (flags & O_TRUNC) || (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  if (file < 0 || (flags & (O_PATH | O_DIRECTORY))) return note_call(file >= 0, SEEN, folder, path, NULL);
  if ((flags & O_ACCMODE) != O_RDONLY || (flags & O_CREAT)) note(WRITTEN, folder, path, NULL);
  if ((flags & O_ACCMODE) != O_WRONLY && !is_new) note_read(file, folder, path);
}

static void opened_stream(FILE *stream, const char *path, const char *mode) {
  int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
  opened(stream ? fileno_unlocked(stream) : -1, HERE, path, flags | (*mode == 'w' ? O_TRUNC : 0));
}

// The mode is an optional argument, which is passed as a fixed one is on the supported processors.
WRAP_64(int, open, (const char *path, int flags, mode_t mode), (path, flags, mode), opened(result, HERE, path, flags))
WRAP_64(int, openat, (int at, const char *path, int flags, mode_t mode), (at, path, flags, mode), opened(result, at, path, flags))
WRAP(int, __open_2, (const char *path, int flags), (path, flags), opened(result, HERE, path, flags))
WRAP(int, __open64_2, (const char *path, int flags), (path, flags), opened(result, HERE, path, flags))
WRAP(int, __openat_2, (int at, const char *path, int flags), (at, path, flags), opened(result, at, path, flags))
WRAP(int, __openat64_2, (int at, const char *path, int flags), (at, path, flags), opened(result, at, path, flags))
WRAP_64(int, creat, (const char *path, mode_t mode), (path, mode), opened(result, HERE, path, O_WRONLY | O_TRUNC))
WRAP_64(FILE *, fopen, (const char *path, const char *mode), (path, mode), opened_stream(result, path, mode))
WRAP_64(FILE *, freopen, (const char *path, const char *mode, FILE *old), (path, mode, old), opened_stream(result, path, mode))
// The C library opens that file itself, in the child.
WRAP(int, posix_spawn_file_actions_addopen, (void *actions, int file, const char *path, int flags, mode_t mode),
     (actions, file, path, flags, mode), note((flags & O_ACCMODE) == O_RDONLY ? READ : WRITTEN, HERE, path, NULL))

static void looked(int result, int folder, const char *path, const struct stat *found) {
  watch_imports();
  note_call(result == 0, SEEN, folder, path, found);
}

// The fields of `struct statx` that are logged. Older headers lack the type.
typedef struct {
  uint64_t start[4], inode, size, rest[8];
  int64_t modified_seconds;
  uint32_t modified_nanoseconds;
} Statx;

static void looked_with_statx(int result, int folder, const char *path, const Statx *found) {
  if (result != 0) return looked(result, folder, path, NULL);
  struct stat status = {
      .st_ino = found->inode, .st_size = found->size, .st_mtim = {found->modified_seconds, found->modified_nanoseconds}};
  looked(result, folder, path, &status);
}

WRAP_64(int, stat, (const char *path, struct stat *found), (path, found), looked(result, HERE, path, found))
WRAP_64(int, lstat, (const char *path, struct stat *found), (path, found), looked(result, HERE, path, found))
WRAP_64(int, fstatat, (int at, const char *path, struct stat *found, int flags), (at, path, found, flags),
        looked(result, at, path, found))
// Programs that were built for glibc before 2.33 call these instead.
WRAP_64(int, __xstat, (int abi, const char *path, struct stat *found), (abi, path, found), looked(result, HERE, path, found))
WRAP_64(int, __lxstat, (int abi, const char *path, struct stat *found), (abi, path, found), looked(result, HERE, path, found))
WRAP_64(int, __fxstatat, (int abi, int at, const char *path, struct stat *found, int flags), (abi, at, path, found, flags),
        looked(result, at, path, found))
WRAP(int, statx, (int at, const char *path, int flags, unsigned mask, Statx *found), (at, path, flags, mask, found),
     looked_with_statx(result, at, path, found))
WRAP(int, access, (const char *path, int mode), (path, mode), looked(result, HERE, path, NULL))
WRAP(int, eaccess, (const char *path, int mode), (path, mode), looked(result, HERE, path, NULL))
WRAP(int, euidaccess, (const char *path, int mode), (path, mode), looked(result, HERE, path, NULL))
WRAP(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags), looked(result, at, path, NULL))

// Whether an absolute path may lead through a symbolic link.
static bool may_have_link(const char *path) {
  char above[PATH_MAX], target;
  if (strlen(path) >= sizeof above) return true;
  strcpy(above, path);
  int saved = errno;
  bool is_link = false;
  while (*above && !is_link) {
    is_link = kernel(SYS_readlinkat, HERE, (long)above, (long)&target, 1) >= 0 || errno != EINVAL;
    *strrchr(above, '/') = 0;
  }
  errno = saved;
  return is_link;
}

// What the job reads by the real path says nothing of the links that led there. A path that only has `..` in it is no read.
static void resolved(const char *real, const char *path) {
  note_call(real, real && *path == '/' && strcmp(real, path) && may_have_link(path) ? READ : SEEN, HERE, path, NULL);
}

WRAP(ssize_t, readlink, (const char *path, char *target, size_t size), (path, target, size),
     note_call(result >= 0, READ, HERE, path, NULL))
WRAP(ssize_t, readlinkat, (int at, const char *path, char *target, size_t size), (at, path, target, size),
     note_call(result >= 0, READ, at, path, NULL))
WRAP(char *, realpath, (const char *path, char *buffer), (path, buffer), resolved(result, path))
WRAP(char *, __realpath_chk, (const char *path, char *buffer, size_t size), (path, buffer, size), resolved(result, path))
WRAP(char *, canonicalize_file_name, (const char *path), (path), resolved(result, path))

// Node.js and older Rust make some calls by number.
REPLACE(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
  long result = ORIGINAL(syscall)(number, a, b, c, d, e, f);
#ifdef SYS_open
  if (number == SYS_open) opened(result, HERE, (const char *)a, b);
#endif
  if (number == SYS_openat) opened(result, a, (const char *)b, c);
  if (number == SYS_statx) looked_with_statx(result, a, (const char *)b, (const Statx *)e);
  if (number == SYS_getdents64 && result > 0) note(LISTED, a, ".", NULL);
  return result;
}

long kernel(long number, long a, long b, long c, long d) { return ORIGINAL(syscall)(number, a, b, c, d, 0, 0); }

static void walked(char *const *paths) {
  for (; *paths; paths++) note(WALKED, HERE, *paths, NULL);
}

WRAP(DIR *, opendir, (const char *path), (path), note_call(result, LISTED, HERE, path, NULL))
WRAP(DIR *, fdopendir, (int folder), (folder), if (result) note(LISTED, folder, ".", NULL))
WRAP(ssize_t, getdents64, (int folder, void *names, size_t size), (folder, names, size), if (result > 0) note(LISTED, folder, ".", NULL))
WRAP_64(int, scandir, (const char *path, void *names, void *filter, void *order), (path, names, filter, order),
        note_call(result >= 0, LISTED, HERE, path, NULL))
WRAP_64(int, scandirat, (int at, const char *path, void *names, void *filter, void *order), (at, path, names, filter, order),
        note_call(result >= 0, LISTED, at, path, NULL))
WRAP_64(int, ftw, (const char *path, void *visit, int most), (path, visit, most), note(WALKED, HERE, path, NULL))
WRAP_64(int, nftw, (const char *path, void *visit, int most, int flags), (path, visit, most, flags), note(WALKED, HERE, path, NULL))
WRAP(void *, fts_open, (char *const *paths, int flags, void *order), (paths, flags, order), if (result) walked(paths))
WRAP(void *, fts64_open, (char *const *paths, int flags, void *order), (paths, flags, order), if (result) walked(paths))

static int status_for_glob(const char *path, struct stat *found, int flags) {
  int result = kernel(SYS_newfstatat, HERE, (long)path, (long)found, flags);
  looked(result, HERE, path, found);
  return result;
}
static int stat_for_glob(const char *path, struct stat *found) { return status_for_glob(path, found, 0); }
static int lstat_for_glob(const char *path, struct stat *found) { return status_for_glob(path, found, AT_SYMLINK_NOFOLLOW); }

// The C library's own calls do not come here, unless it is given these functions to use.
static int globbed(int (*original)(const char *, int, void *, glob_t *), const char *pattern, int flags, void *on_error,
                   glob_t *found) {
  if (flags & GLOB_ALTDIRFUNC) return original(pattern, flags, on_error, found);
  found->gl_opendir = (void *)our_opendir;
  found->gl_readdir = (void *)readdir;
  found->gl_closedir = (void *)closedir;
  found->gl_stat = stat_for_glob;
  found->gl_lstat = lstat_for_glob;
  int result = original(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
  found->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}
REPLACE(int, glob, const char *pattern, int flags, void *on_error, glob_t *found) {
  return globbed(ORIGINAL(glob), pattern, flags, on_error, found);
}
REPLACE(int, glob64, const char *pattern, int flags, void *on_error, glob_t *found) {
  return globbed(ORIGINAL(glob64), pattern, flags, on_error, found);
}

// The path is logged first, while it still means what the caller meant.
REPLACE(int, chdir, const char *path) {
  __typeof__(&our_chdir) original = ORIGINAL(chdir);
  struct stat found;
  int saved = errno;
  if (path && *path) note_call(status_of(HERE, path, &found), SEEN, HERE, path, NULL);
  errno = saved;
  int result = original(path);
  forget_working_folder();
  return result;
}
WRAP(int, fchdir, (int folder), (folder), forget_working_folder())

static void changed(bool succeeded, int folder, const char *path) {
  if (succeeded) note(WRITTEN, folder, path, NULL);
}

static void moved(int result, int from_folder, const char *from, int folder, const char *to) {
  changed(!result, from_folder, from);
  changed(!result, folder, to);
}

static void linked(int result, int from_folder, const char *from, int folder, const char *to) {
  note_call(!result, READ, from_folder, from, NULL);
  changed(!result, folder, to);
}

static void made_link(int result, const char *target, int folder, const char *path) {
  if (!result && shared) __atomic_fetch_add(&shared->links, 1, __ATOMIC_RELAXED);
  // The target may lead through other links.
  if (!result && *target == '/') note(READ, HERE, target, NULL);
  changed(!result, folder, path);
}

WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode), changed(!result, HERE, path))
WRAP(int, mkdirat, (int at, const char *path, mode_t mode), (at, path, mode), changed(!result, at, path))
WRAP(int, unlink, (const char *path), (path), changed(!result, HERE, path))
WRAP(int, unlinkat, (int at, const char *path, int flags), (at, path, flags), changed(!result, at, path))
WRAP(int, rmdir, (const char *path), (path), changed(!result, HERE, path))
WRAP(int, remove, (const char *path), (path), changed(!result, HERE, path))
WRAP_64(int, truncate, (const char *path, off_t size), (path, size), changed(!result, HERE, path))
WRAP(int, symlink, (const char *target, const char *path), (target, path), made_link(result, target, HERE, path))
WRAP(int, symlinkat, (const char *target, int at, const char *path), (target, at, path), made_link(result, target, at, path))
WRAP(int, link, (const char *from, const char *to), (from, to), linked(result, HERE, from, HERE, to))
WRAP(int, linkat, (int at, const char *from, int to_at, const char *to, int flags), (at, from, to_at, to, flags),
     linked(result, at, from, to_at, to))
WRAP(int, rename, (const char *from, const char *to), (from, to), moved(result, HERE, from, HERE, to))
WRAP(int, renameat, (int at, const char *from, int to_at, const char *to), (at, from, to_at, to), moved(result, at, from, to_at, to))
WRAP(int, renameat2, (int at, const char *from, int to_at, const char *to, unsigned flags), (at, from, to_at, to, flags),
     moved(result, at, from, to_at, to))
WRAP_64(int, mkstemp, (char *path), (path), changed(result >= 0, HERE, path))
WRAP_64(int, mkostemp, (char *path, int flags), (path, flags), changed(result >= 0, HERE, path))
WRAP_64(int, mkstemps, (char *path, int suffix), (path, suffix), changed(result >= 0, HERE, path))
WRAP_64(int, mkostemps, (char *path, int suffix, int flags), (path, suffix, flags), changed(result >= 0, HERE, path))
WRAP(char *, mkdtemp, (char *path), (path), changed(result, HERE, path))
