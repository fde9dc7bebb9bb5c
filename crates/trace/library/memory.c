// Lets go of the log where its address space would count against the job: under a tight limit, and when all is locked.
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/shm.h>

#include "observer.h"

// Under a larger limit, the log takes less than 2%.
static const rlim_t TIGHT = 8ull << 30;

static void let_go(void) {
  int saved = errno;
  struct stat tasks;
  // Another thread could be writing to it.
  if (shared && status_of(AT_FDCWD, "/proc/self/task", &tasks) && tasks.st_nlink == 3) {
    note(UNFOLLOWED, AT_FDCWD, (const char *)getauxval(AT_EXECFN), NULL);
    Header *header = shared;
    shared = NULL;
    shmdt(header);
  }
  errno = saved;
}

static void limited(int result, pid_t process, int resource, const struct rlimit *limit) {
  if (!result && !process && resource == RLIMIT_AS && limit && limit->rlim_cur < TIGHT) let_go();
}

WRAP_64(int, setrlimit, (int resource, const struct rlimit *limit), (resource, limit), limited(result, 0, resource, limit))
WRAP_64(int, prlimit, (pid_t process, int resource, const struct rlimit *limit, void *old), (process, resource, limit, old),
        limited(result, process, resource, limit))

REPLACE(int, mlockall, int flags) {
  __typeof__(&our_mlockall) original = ORIGINAL(mlockall);
  let_go();
  return original(flags);
}
