// Replacements of the functions that open, look up, list and change files. Each calls the original, and logs the path.
#include <dirent.h>
#include <glob.h>
#include <stdio.h>

#include "observer.h"

static int opened(int result, int folder, const char *path, int flags) {
  bool is_new = (flags & O_TRUNC) || (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  if (flags & (O_PATH | O_DIRECTORY)) {
    note_call(result >= 0, SEEN, folder, path, NULL);
    return result;
  }
  if (result >= 0 && ((flags & O_ACCMODE) != O_RDONLY || (flags & O_CREAT))) note(WRITTEN, folder, path, NULL);
  if (result < 0 || ((flags & O_ACCMODE) != O_WRONLY && !is_new)) note_call(result >= 0, READ, folder, path, NULL);
  return result;
}

static FILE *opened_stream(FILE *stream, const char *path, const char *mode) {
  int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
  opened(stream ? 0 : -1, AT_FDCWD, path, flags | (*mode == 'w' ? O_TRUNC : 0));
  return stream;
}

// The mode is an optional argument, which is passed as a fixed one is on the supported processors.
REPLACE(int, open, const char *path, int flags, mode_t mode) {
  return opened(ORIGINAL(open)(path, flags, mode), AT_FDCWD, path, flags);
}
REPLACE(int, openat, int folder, const char *path, int flags, mode_t mode) {
  return opened(ORIGINAL(openat)(folder, path, flags, mode), folder, path, flags);
}
REPLACE(int, __open_2, const char *path, int flags) {
  return opened(ORIGINAL(__open_2)(path, flags), AT_FDCWD, path, flags);
}
REPLACE(int, __openat_2, int folder, const char *path, int flags) {
  return opened(ORIGINAL(__openat_2)(folder, path, flags), folder, path, flags);
}
REPLACE(int, creat, const char *path, mode_t mode) {
  return opened(ORIGINAL(creat)(path, mode), AT_FDCWD, path, O_WRONLY | O_TRUNC);
}
REPLACE(FILE *, fopen, const char *path, const char *mode) {
  return opened_stream(ORIGINAL(fopen)(path, mode), path, mode);
}
REPLACE(FILE *, freopen, const char *path, const char *mode, FILE *stream) {
  return opened_stream(ORIGINAL(freopen)(path, mode, stream), path, mode);
}
ALIAS(open, open64);
ALIAS(openat, openat64);
ALIAS(__open_2, __open64_2);
ALIAS(__openat_2, __openat64_2);
ALIAS(creat, creat64);
ALIAS(fopen, fopen64);
ALIAS(freopen, freopen64);

static int looked(int result, int folder, const char *path, const struct stat *found) {
  note_call(result == 0, SEEN, folder, path, found);
  return result;
}

REPLACE(int, fstatat, int folder, const char *path, struct stat *found, int flags) {
  watch_imports();
  // Before version 2.33 the C library has no function of this name.
  __typeof__(&our_fstatat) call = ORIGINAL(fstatat);
  int result = call ? call(folder, path, found, flags) : kernel(SYS_newfstatat, folder, (long)path, (long)found, flags);
  return looked(result, folder, path, found);
}
REPLACE(int, stat, const char *path, struct stat *found) { return our_fstatat(AT_FDCWD, path, found, 0); }
REPLACE(int, lstat, const char *path, struct stat *found) {
  return our_fstatat(AT_FDCWD, path, found, AT_SYMLINK_NOFOLLOW);
}
REPLACE(int, __xstat, int version, const char *path, struct stat *found) { return our_stat(path, found); }
REPLACE(int, __lxstat, int version, const char *path, struct stat *found) { return our_lstat(path, found); }
REPLACE(int, __fxstatat, int version, int folder, const char *path, struct stat *found, int flags) {
  return our_fstatat(folder, path, found, flags);
}
ALIAS(fstatat, fstatat64);
ALIAS(stat, stat64);
ALIAS(lstat, lstat64);
ALIAS(__xstat, __xstat64);
ALIAS(__lxstat, __lxstat64);
ALIAS(__fxstatat, __fxstatat64);

// The fields of `struct statx` that are logged. Older headers lack the type.
typedef struct {
  uint64_t start[4], inode, size, rest[8];
  int64_t modified_seconds;
  uint32_t modified_nanoseconds;
} Statx;

static int looked_with_statx(int result, int folder, const char *path, const Statx *found) {
  if (result != 0) return looked(result, folder, path, NULL);
  struct stat status = {
      .st_ino = found->inode, .st_size = found->size, .st_mtim = {found->modified_seconds, found->modified_nanoseconds}};
  return looked(result, folder, path, &status);
}

REPLACE(int, statx, int folder, const char *path, int flags, unsigned mask, Statx *found) {
  __typeof__(&our_statx) call = ORIGINAL(statx);
  if (!call) return errno = ENOSYS, -1;
  return looked_with_statx(call(folder, path, flags, mask, found), folder, path, found);
}
REPLACE(int, access, const char *path, int mode) { return looked(ORIGINAL(access)(path, mode), AT_FDCWD, path, NULL); }
REPLACE(int, eaccess, const char *path, int mode) { return looked(ORIGINAL(eaccess)(path, mode), AT_FDCWD, path, NULL); }
REPLACE(int, faccessat, int folder, const char *path, int mode, int flags) {
  return looked(ORIGINAL(faccessat)(folder, path, mode, flags), folder, path, NULL);
}
ALIAS(eaccess, euidaccess);

REPLACE(ssize_t, readlink, const char *path, char *target, size_t size) {
  ssize_t length = ORIGINAL(readlink)(path, target, size);
  note_call(length >= 0, READ, AT_FDCWD, path, NULL);
  return length;
}
// What the job reads by the real path says nothing of the links that led there.
REPLACE(char *, realpath, const char *path, char *buffer) {
  char *real = ORIGINAL(realpath)(path, buffer);
  note_call(real, real && *path == '/' && strcmp(real, path) ? READ : SEEN, AT_FDCWD, path, NULL);
  return real;
}
REPLACE(char *, __realpath_chk, const char *path, char *buffer, size_t size) { return our_realpath(path, buffer); }
REPLACE(char *, canonicalize_file_name, const char *path) { return our_realpath(path, NULL); }

// Node.js and older Rust make some calls by number.
REPLACE(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
  long result = ORIGINAL(syscall)(number, a, b, c, d, e, f);
  if (number == SYS_openat) opened(result, a, (const char *)b, c);
  if (number == SYS_statx) looked_with_statx(result, a, (const char *)b, (const Statx *)e);
  if (number == SYS_getdents64 && result > 0) note(LISTED, a, ".", NULL);
  return result;
}

REPLACE(DIR *, opendir, const char *path) {
  DIR *folder = ORIGINAL(opendir)(path);
  note_call(folder, LISTED, AT_FDCWD, path, NULL);
  return folder;
}
REPLACE(DIR *, fdopendir, int descriptor) {
  DIR *folder = ORIGINAL(fdopendir)(descriptor);
  if (folder) note(LISTED, descriptor, ".", NULL);
  return folder;
}
REPLACE(int, scandir, const char *path, void *names, void *filter, void *order) {
  int number = ORIGINAL(scandir)(path, names, filter, order);
  note_call(number >= 0, LISTED, AT_FDCWD, path, NULL);
  return number;
}
// The C library's own calls do not come here, unless it is given these functions to use.
REPLACE(int, glob, const char *pattern, int flags, void *on_error, glob_t *found) {
  if (flags & GLOB_ALTDIRFUNC) return ORIGINAL(glob)(pattern, flags, on_error, found);
  found->gl_opendir = (void *)our_opendir;
  found->gl_readdir = (void *)readdir;
  found->gl_closedir = (void *)closedir;
  found->gl_stat = our_stat;
  found->gl_lstat = our_lstat;
  int result = ORIGINAL(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
  found->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}
ALIAS(scandir, scandir64);
ALIAS(glob, glob64);

REPLACE(int, chdir, const char *path) {
  int result = ORIGINAL(chdir)(path);
  forget_working_folder();
  return looked(result, AT_FDCWD, result == 0 && *path != '/' ? "." : path, NULL);
}
REPLACE(int, fchdir, int folder) {
  int result = ORIGINAL(fchdir)(folder);
  forget_working_folder();
  return result;
}

static int changed(int result, int folder, const char *path) {
  if (result == 0) note(WRITTEN, folder, path, NULL);
  return result;
}

static int moved(int result, int from_folder, const char *from, int folder, const char *to) {
  changed(result, from_folder, from);
  return changed(result, folder, to);
}

REPLACE(int, mkdirat, int folder, const char *path, mode_t mode) {
  return changed(ORIGINAL(mkdirat)(folder, path, mode), folder, path);
}
REPLACE(int, unlinkat, int folder, const char *path, int flags) {
  return changed(ORIGINAL(unlinkat)(folder, path, flags), folder, path);
}
REPLACE(int, remove, const char *path) { return changed(ORIGINAL(remove)(path), AT_FDCWD, path); }
REPLACE(int, truncate, const char *path, off_t size) { return changed(ORIGINAL(truncate)(path, size), AT_FDCWD, path); }
REPLACE(int, symlinkat, const char *target, int folder, const char *path) {
  return changed(ORIGINAL(symlinkat)(target, folder, path), folder, path);
}
REPLACE(int, linkat, int from_folder, const char *from, int folder, const char *to, int flags) {
  int result = ORIGINAL(linkat)(from_folder, from, folder, to, flags);
  note_call(result == 0, READ, from_folder, from, NULL);
  return changed(result, folder, to);
}
REPLACE(int, renameat, int from_folder, const char *from, int folder, const char *to) {
  return moved(ORIGINAL(renameat)(from_folder, from, folder, to), from_folder, from, folder, to);
}
REPLACE(int, renameat2, int from_folder, const char *from, int folder, const char *to, unsigned flags) {
  __typeof__(&our_renameat2) call = ORIGINAL(renameat2);
  if (!call) return errno = ENOSYS, -1;
  return moved(call(from_folder, from, folder, to, flags), from_folder, from, folder, to);
}
REPLACE(int, mkdir, const char *path, mode_t mode) { return our_mkdirat(AT_FDCWD, path, mode); }
REPLACE(int, unlink, const char *path) { return our_unlinkat(AT_FDCWD, path, 0); }
REPLACE(int, rmdir, const char *path) { return our_unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }
REPLACE(int, symlink, const char *target, const char *path) { return our_symlinkat(target, AT_FDCWD, path); }
REPLACE(int, link, const char *from, const char *to) { return our_linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }
REPLACE(int, rename, const char *from, const char *to) { return our_renameat(AT_FDCWD, from, AT_FDCWD, to); }
ALIAS(truncate, truncate64);

REPLACE(int, mkostemps, char *pattern, int suffix, int flags) {
  int result = ORIGINAL(mkostemps)(pattern, suffix, flags);
  changed(result < 0, AT_FDCWD, pattern);
  return result;
}
REPLACE(int, mkstemp, char *pattern) { return our_mkostemps(pattern, 0, 0); }
REPLACE(int, mkostemp, char *pattern, int flags) { return our_mkostemps(pattern, 0, flags); }
REPLACE(int, mkstemps, char *pattern, int suffix) { return our_mkostemps(pattern, suffix, 0); }
REPLACE(char *, mkdtemp, char *pattern) {
  char *path = ORIGINAL(mkdtemp)(pattern);
  changed(!path, AT_FDCWD, path);
  return path;
}
ALIAS(mkostemps, mkostemps64);
ALIAS(mkstemp, mkstemp64);
ALIAS(mkostemp, mkostemp64);
ALIAS(mkstemps, mkstemps64);
