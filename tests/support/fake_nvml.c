/* The part of libnvidia-ml that Batchyard calls, for three GPUs. GPU 2 supports nothing but its name.
 *
 * It reads and writes files in the folder STATE: `processes` has a line "GPU PID BYTES PERCENT" for each user of a
 * GPU, `hang` holds calls up for as long as it exists, `unloaded` makes it fail to start, and `calls` is its log.
 */
#include <stdio.h>
#include <unistd.h>

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };
enum { GPUS = 3, BARE = 2, MOST_USERS = 16 };

typedef unsigned long long u64;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Rates;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } Sample;
typedef struct { unsigned gpu, pid; u64 memory; unsigned percent; } User;

static unsigned indexes[GPUS] = {0, 1, 2};

static int note(const char *call) {
    FILE *calls = fopen(STATE "/calls", "a");
    fprintf(calls, "%s\n", call);
    return fclose(calls);
}

static unsigned users_of(unsigned *gpu, User *users) {
    unsigned count = 0;
    FILE *file = fopen(STATE "/processes", "r");
    if (!file) return 0;
    for (User u; count < MOST_USERS && fscanf(file, "%u %u %llu %u", &u.gpu, &u.pid, &u.memory, &u.percent) == 4;)
        if (u.gpu == *gpu) users[count++] = u;
    fclose(file);
    return count;
}

int nvmlInitWithFlags(unsigned flags) { return access(STATE "/unloaded", F_OK) ? note("init") : DRIVER_NOT_LOADED; }
int nvmlShutdown(void) { return note("shutdown"); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = GPUS; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **gpu) {
    while (!access(STATE "/hang", F_OK)) usleep(10000);
    if (index >= GPUS) return INVALID_ARGUMENT;
    *gpu = &indexes[index];
    return SUCCESS;
}

int nvmlDeviceGetName(unsigned *gpu, char *name, unsigned size) { snprintf(name, size, "Fake %u", *gpu); return SUCCESS; }
int nvmlDeviceGetUUID(unsigned *gpu, char *id, unsigned size) { snprintf(id, size, "GPU-%uabc-def", *gpu); return SUCCESS; }

int nvmlDeviceGetMemoryInfo_v2(unsigned *gpu, Memory *memory) {
    User users[MOST_USERS];
    if (*gpu == BARE) return NOT_SUPPORTED;
    *memory = (Memory){.version = memory->version, .total = 16ULL << 30};
    for (unsigned i = users_of(gpu, users); i--;) memory->used += users[i].memory;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(unsigned *gpu, Rates *rates) {
    User users[MOST_USERS];
    if (*gpu == BARE) return NOT_SUPPORTED;
    *rates = (Rates){0};
    for (unsigned i = users_of(gpu, users); i--;) rates->gpu += users[i].percent;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(unsigned *gpu, unsigned *count, Process *processes) {
    User users[MOST_USERS];
    unsigned room = *count;
    if (*gpu == BARE) return NOT_SUPPORTED;
    if ((*count = users_of(gpu, users)) > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) processes[i] = (Process){users[i].pid, users[i].memory};
    return SUCCESS;
}

int nvmlDeviceGetProcessUtilization(unsigned *gpu, Sample *samples, unsigned *count, u64 since) {
    User users[MOST_USERS];
    unsigned room = *count;
    if (*gpu == BARE) return NOT_SUPPORTED;
    if (!(*count = users_of(gpu, users))) return NOT_FOUND;
    if (!samples || *count > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) samples[i] = (Sample){users[i].pid, since + 1, users[i].percent};
    return SUCCESS;
}
