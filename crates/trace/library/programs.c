// Tells from a program's file how its accesses can be followed.
#include <elf.h>
#include <sys/mman.h>

#include "observer.h"

#if defined(__x86_64__)
#define MACHINE EM_X86_64
#define LOADER "ld-linux-x86-64.so.2"
#else
#define MACHINE EM_AARCH64
#define LOADER "ld-linux-aarch64.so.1"
#endif

// As in Linux.
enum { MOST_INTERPRETERS = 4, SHEBANG_BYTES = 256 };

// They start containers or privileged helpers, which see other files or fail under seccomp.
static const char *const RUNTIMES[] = {"docker", "docker-compose", "podman", "nerdctl", "buildah", "apptainer",
                                       "singularity", "kubectl", "snap", NULL};
// Go makes its system calls itself, and a sanitizer must be the first library and the only one that replaces functions.
static const char *const NEEDING_SECCOMP[] = {".go.buildinfo", "__asan_init", "__tsan_init", "__msan_init", NULL};
// These subcommands say which commit is checked out and what was edited, and take no file from another commit.
static const char *const GIT_QUESTIONS[] = {"rev-parse", "rev-list", "describe", "log", "status", "diff", "diff-index",
                                            "diff-files", "update-index", "branch", "tag", "config",
                                            "remote", "symbolic-ref", "show-ref", "for-each-ref", "name-rev",
                                            "merge-base", "check-ignore", "--no-patch", "-s", NULL};

static bool is_among(const char *const *list, const char *word) {
  while (*list && strcmp(*list, word)) list++;
  return *list;
}

// Git looks at every tracked file to answer such a question, though the job depends on none of them for that.
bool is_only_asking_git(int argc, char **argv) {
  for (int at = 1; at < argc; at++) {
    if (!strcmp(argv[at], "--no-index")) return false;
  }
  int at = 1;
  while (at < argc && *argv[at] == '-') at += !strcmp(argv[at], "-C") || !strcmp(argv[at], "-c") ? 2 : 1;
  // `git show` prints files, unless its first option says otherwise.
  if (at < argc && !strcmp(argv[at], "show")) at++;
  return at < argc && is_among(GIT_QUESTIONS, argv[at]);
}

static bool lies_within(size_t size, uint64_t offset, uint64_t length) { return offset <= size && length <= size - offset; }

static Method method_for_elf(const char *bytes, size_t size) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)bytes;
  if (size < sizeof *header || header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != MACHINE ||
      !lies_within(size, header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr))) {
    return NOT_AT_ALL;
  }
  // A static program has no loader, and that of another C library could not load this one.
  bool has_system_loader = false;
  const Elf64_Phdr *segment = (const Elf64_Phdr *)(bytes + header->e_phoff);
  for (int left = header->e_phnum; left > 0; left--, segment++) {
    if (segment->p_type == PT_INTERP && lies_within(size, segment->p_offset, segment->p_filesz)) {
      const char *loader = bytes + segment->p_offset;
      struct stat found;
      if (!memchr(loader, 0, segment->p_filesz) || !status_of(AT_FDCWD, loader, &found)) return ABSENT;
      has_system_loader = starts_with(loader, "/lib") && !strcmp(name_of(loader), LOADER);
    }
  }
  if (!has_system_loader) return BY_SECCOMP;
  if (!lies_within(size, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr))) return BY_PRELOAD;
  const Elf64_Shdr *section = (const Elf64_Shdr *)(bytes + header->e_shoff);
  for (int index = 0; index < header->e_shnum; index++, section++) {
    bool has_names = section->sh_type == SHT_STRTAB && (index == header->e_shstrndx || (section->sh_flags & SHF_ALLOC));
    for (const char *const *name = NEEDING_SECCOMP; has_names && *name; name++) {
      if (lies_within(size, section->sh_offset, section->sh_size) &&
          memmem(bytes + section->sh_offset, section->sh_size, *name, strlen(*name))) {
        return BY_SECCOMP;
      }
    }
  }
  return BY_PRELOAD;
}

// Whether a program may start `sudo`. Go's runtime has a type named `sudog`.
static bool mentions_sudo(const char *bytes, size_t size) {
  const char *found = bytes, *end = bytes + size - 1;
  while ((found = memmem(found, end - found, "sudo", 4)) && found[4] == 'g') found += 4;
  return found;
}

static Method method_for_script(const char *bytes, size_t size, int depth) {
  char line[SHEBANG_BYTES] = {0};
  memcpy(line, bytes, size < sizeof line ? size : sizeof line - 1);
  char *interpreter = line + 2 + strspn(line + 2, " \t");
  interpreter[strcspn(interpreter, " \t\n")] = 0;
  return depth < MOST_INTERPRETERS ? method_for(interpreter, depth + 1) : ABSENT;
}

// Logs the program too, and the interpreter of a script.
Method method_for(const char *path, int depth) {
  struct stat found;
  bool exists = *path && status_of(AT_FDCWD, path, &found);
  bool can_run = exists && S_ISREG(found.st_mode) && kernel(SYS_faccessat, AT_FDCWD, (long)path, X_OK, 0) == 0;
  note_call(exists, can_run ? RUN : SEEN, AT_FDCWD, path, can_run ? &found : NULL);
  if (!can_run) return ABSENT;
  if (found.st_mode & (S_ISUID | S_ISGID)) return NOT_AT_ALL;

  uint64_t identity[] = {found.st_dev, found.st_ino, found.st_size, found.st_ctim.tv_sec, found.st_ctim.tv_nsec};
  uint64_t key = hash(0, (const char *)identity, sizeof identity) & ~7ull;
  uint64_t *slot = shared->programs + (key >> 8) % PROGRAMS, known = __atomic_load_n(slot, __ATOMIC_RELAXED);
  if ((known & ~7ull) == key) return known & 7;

  // A file that is neither a script nor a program is given to the shell.
  if (found.st_size < SELFMAG) return BY_PRELOAD;
  int file = kernel(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0);
  if (file < 0) return NOT_AT_ALL;
  char *bytes = mmap(NULL, found.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  kernel(SYS_close, file, 0, 0, 0);
  if (bytes == MAP_FAILED) return NOT_AT_ALL;
  Method method = BY_PRELOAD;
  if (!memcmp(bytes, "#!", 2)) {
    method = method_for_script(bytes, found.st_size, depth);
  } else if (!memcmp(bytes, ELFMAG, SELFMAG)) {
    method = is_among(RUNTIMES, name_of(path)) ? NOT_AT_ALL : method_for_elf(bytes, found.st_size);
    // Under seccomp, only root's programs can gain privileges.
    if (method == BY_SECCOMP && config.user != 0 && mentions_sudo(bytes, found.st_size)) method = NOT_AT_ALL;
    __atomic_store_n(slot, key | method, __ATOMIC_RELAXED);
  }
  munmap(bytes, found.st_size);
  return method;
}
