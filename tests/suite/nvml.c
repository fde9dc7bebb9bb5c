/* Stands in for NVIDIA's management library. The folder $GPUS holds a file for each GPU, named by its index, which lists the
 * ids of the processes on it, and the files `driver` and `model`. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7 };

struct process {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
};

static FILE *open_file(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("GPUS"), name);
  return fopen(path, "r");
}

static FILE *open_gpu(long index) {
  char name[32];
  snprintf(name, sizeof name, "%ld", index);
  return open_file(name);
}

static int read_line(const char *name, char *text, unsigned size) {
  FILE *file = open_file(name);
  fgets(text, size, file);
  return fclose(file);
}

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return read_line("driver", text, size); }
int nvmlDeviceGetName(long device, char *text, unsigned size) { return read_line("model", text, size); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { return *device = index + 1, SUCCESS; }
int nvmlDeviceGetClockInfo(long device, int clock, unsigned *mhz) { return *mhz = 1980, SUCCESS; }
int nvmlDeviceGetEnforcedPowerLimit(long device, unsigned *milliwatts) { return *milliwatts = 700000, SUCCESS; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long device, unsigned long long *why) { return *why = 4, SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  FILE *file;
  for (*count = 0; (file = open_gpu(*count)); ++*count) fclose(file);
  return SUCCESS;
}

/* Locks are the machine's, so each folder's GPUs need ids of their own. */
int nvmlDeviceGetUUID(long device, char *text, unsigned size) {
  unsigned hash = 0;
  for (const char *next = getenv("GPUS"); *next; next++) hash = hash * 31 + *next;
  snprintf(text, size, "GPU-%ld-%08x", device - 1, hash);
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, struct process *processes) {
  FILE *file = open_gpu(device - 1);
  unsigned room = *count, pid;
  for (*count = 0; fscanf(file, "%u", &pid) == 1;) {
    if (kill(pid, 0) != 0) continue;
    if (*count < room) processes[*count] = (struct process){.pid = pid};
    ++*count;
  }
  fclose(file);
  return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
