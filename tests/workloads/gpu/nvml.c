// A stand-in for libnvidia-ml.so.1, with the documented ABI.
//
// A thread reads $STAND_IN_GPU/script anew at each initialisation and each request for a GPU's
// handle. So a test changes the machine by replacing that file, and no poll sees half of the
// change. Its lines, where a figure may be "n/a":
//
//   driver VERSION
//   gpu UUID TOTAL USED RESERVED on|off|none     the last is its accounting mode
//   mig UUID TOTAL USED RESERVED PARENT
//   process UUID compute|graphics|mps PID BYTES
//   record UUID PID START_MICROSECONDS PEAK running|ended
//   fail FUNCTION UUID|* CODE                    FUNCTION is any part of a name, or *
//   hang FUNCTION UUID|*                         until the line is gone
//   grow UUID COUNT                              more processes appear once a list is sized
//   eager                                        sizing a list succeeds, against the manual
//
// A GPU that was lost stays so until NVML is initialised anew. Programs that use the stand-in
// libcuda appear on the first GPU. Calls of note are appended to $STAND_IN_GPU/events.
//
// -DEARLY_535 writes 32-byte process records; -DBEFORE_510 has only the older symbols.

#include <dirent.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    GPU_IS_LOST = 15,
    ARGUMENT_VERSION_MISMATCH = 25,
};
enum { MAX_LINES = 128, MAX_WORDS = 6, WORD_BYTES = 48, MAX_PROCESSES = 512, MIG_SLOTS = 7 };

typedef char Line[MAX_WORDS][WORD_BYTES];

typedef struct {
    Line lines[MAX_LINES];
    int count;
} Script;

typedef struct {
    char uuid[WORD_BYTES];
    bool lost;
} Device;

typedef struct {
    uint32_t pid;
    uint64_t bytes;
    uint32_t gpu_instance, compute_instance;
#ifdef EARLY_535
    uint64_t protected_bytes;
#endif
} ProcessInfo;

typedef struct {
    uint32_t gpu_utilization, memory_utilization;
    uint64_t peak, milliseconds, start;
    uint32_t running, reserved[5];
} AccountingStats;

static _Thread_local Script script;
static Device devices[MAX_LINES];
static atomic_flag devices_lock = ATOMIC_FLAG_INIT;
static atomic_int initialisations;

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_GPU"), name);
    return fopen(path, mode);
}

static void note(const char *event) {
    FILE *events = open_file("events", "ae");
    if (events) {
        fprintf(events, "%s\n", event);
        fclose(events);
    }
}

static void read_lines(const char *name) {
    FILE *file = open_file(name, "re");
    char text[512];
    while (file && script.count < MAX_LINES && fgets(text, sizeof text, file)) {
        Line *line = memset(&script.lines[script.count++], 0, sizeof(Line));
        char *rest = text;
        for (int word = 0; word < MAX_WORDS && rest; word++)
            snprintf((*line)[word], WORD_BYTES, "%s", strsep(&rest, " \n"));
    }
    if (file)
        fclose(file);
}

static bool is(const char *word, const char *expected) { return strcmp(word, expected) == 0; }

static uint64_t figure(const char *word) {
    return is(word, "n/a") ? UINT64_MAX : strtoull(word, NULL, 10);
}

// The nth line with this keyword and, unless `value` is null, that word at `position`.
static Line *find(const char *keyword, int position, const char *value, unsigned nth) {
    for (Line *line = script.lines; line < script.lines + script.count; line++)
        if (is((*line)[0], keyword) && (!value || is((*line)[position], value)) && nth-- == 0)
            return line;
    return NULL;
}

static bool is_running(const char *pid) {
    char path[300];
    snprintf(path, sizeof path, "/proc/%s/exe", pid);
    return access(path, F_OK) == 0;
}

static void add_line(const char *const words[MAX_WORDS]) {
    for (int word = 0; word < MAX_WORDS && script.count < MAX_LINES; word++)
        snprintf(script.lines[script.count][word], WORD_BYTES, "%.47s", words[word]);
    script.count += script.count < MAX_LINES;
}

// The stand-in libcuda keeps "START LIVE PEAK" in a file named after its pid.
static void add_cuda_programs(Line *gpu) {
    DIR *folder = opendir(getenv("STAND_IN_GPU"));
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *pid = entry->d_name;
        int before = script.count;
        if (pid[strspn(pid, "0123456789")] == '\0')
            read_lines(pid);
        if (script.count == before)
            continue;
        Line use;
        memcpy(use, script.lines[before], sizeof use);
        script.count = before;
        bool running = is_running(pid);
        const char *state = running ? "running" : "ended";
        add_line((const char *[]){"record", (*gpu)[1], pid, use[0], use[2], state});
        if (running) {
            add_line((const char *[]){"process", (*gpu)[1], "compute", pid, use[1], ""});
            snprintf((*gpu)[3], WORD_BYTES, "%lu", figure((*gpu)[3]) + figure(use[1]));
        }
    }
    if (folder)
        closedir(folder);
}

static Line *fault(const char *keyword, const char *function, const Device *device) {
    Line *line;
    for (unsigned nth = 0; (line = find(keyword, 0, NULL, nth)); nth++)
        if ((is((*line)[1], "*") || strstr(function, (*line)[1])) &&
            (is((*line)[2], "*") || (device && is((*line)[2], device->uuid))))
            break;
    return line;
}

static void read_script(void) {
    script.count = 0;
    read_lines("script");
    if (find("gpu", 0, NULL, 0))
        add_cuda_programs(find("gpu", 0, NULL, 0));
}

// Every call starts here. Gives the error that it is to fail with.
static int enter(const char *function, Device *device) {
    if (fault("hang", function, device))
        note("hang");
    for (; fault("hang", function, device); read_script())
        usleep(20000);
    Line *failure = fault("fail", function, device);
    int code = failure ? (int)figure((*failure)[3]) : SUCCESS;
    if (device && (device->lost || code == GPU_IS_LOST)) {
        device->lost = true;
        return GPU_IS_LOST;
    }
    return code;
}

#define ENTER(device)                                                                              \
    do {                                                                                           \
        int code = initialisations > 0 ? enter(__func__, device) : UNINITIALIZED;                  \
        if (code != SUCCESS)                                                                       \
            return code;                                                                           \
    } while (0)

static Device *handle(const Line *line) {
    while (atomic_flag_test_and_set(&devices_lock))
        usleep(100);
    Device *device = devices;
    while (device->uuid[0] && !is(device->uuid, (*line)[1]))
        device++;
    memcpy(device->uuid, (*line)[1], WORD_BYTES);
    atomic_flag_clear(&devices_lock);
    return device;
}

static Line *description(const Device *device) {
    Line *gpu = find("gpu", 1, device->uuid, 0);
    return gpu ? gpu : find("mig", 1, device->uuid, 0);
}

int nvmlInit_v2(void) {
    read_script();
    int code = enter(__func__, NULL);
    if (code == SUCCESS && initialisations++ == 0)
        memset(devices, 0, sizeof devices);
    note(code == SUCCESS ? "init" : "failed init");
    return code;
}

int nvmlShutdown(void) {
    note("shutdown");
    return initialisations-- > 0 ? SUCCESS : UNINITIALIZED;
}

int nvmlSystemGetDriverVersion(char *version, unsigned length) {
    ENTER(NULL);
    Line *driver = find("driver", 0, NULL, 0);
    snprintf(version, length, "%s", driver ? (*driver)[1] : "570.86.15");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(NULL);
    for (*count = 0; find("gpu", 0, NULL, *count);)
        ++*count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **device) {
    read_script();
    ENTER(NULL);
    Line *gpu = find("gpu", 0, NULL, index);
    if (!gpu)
        return INVALID_ARGUMENT;
    *device = handle(gpu);
    return enter(__func__, *device);
}

int nvmlDeviceGetUUID(Device *device, char *uuid, unsigned length) {
    ENTER(device);
    snprintf(uuid, length, "%s", device->uuid);
    return SUCCESS;
}

int nvmlDeviceGetName(Device *device, char *name, unsigned length) {
    ENTER(device);
    snprintf(name, length, "Stand-in %s", find("mig", 1, device->uuid, 0) ? "MIG" : "GPU");
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Device *device, uint64_t total_free_used[3]) {
    ENTER(device);
    Line *line = description(device);
    if (!line)
        return INVALID_ARGUMENT;
    total_free_used[0] = figure((*line)[2]);
    total_free_used[2] = figure((*line)[3]) + figure((*line)[4]);
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return SUCCESS;
}

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
    ENTER(device);
    *current = *pending = find("mig", 5, device->uuid, 0) != NULL;
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *count) {
    ENTER(device);
    *count = MIG_SLOTS;
    return SUCCESS;
}

// Instances take the odd slots, so that empty ones come before and between them.
int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned slot, Device **instance) {
    ENTER(device);
    Line *mig = slot % 2 ? find("mig", 5, device->uuid, slot / 2) : NULL;
    if (mig)
        *instance = handle(mig);
    return mig ? SUCCESS : NOT_FOUND;
}

static int hand_over(const void *found, unsigned needed, size_t size, unsigned *count, void *out) {
    unsigned room = *count;
    *count = needed;
    if (needed > room)
        return !out && find("eager", 0, NULL, 0) ? SUCCESS : INSUFFICIENT_SIZE;
    if (needed > 0)
        memcpy(out, found, needed * size);
    return SUCCESS;
}

// A GPU's list includes those of its MIG instances.
static int list(const Device *device, const char *kind, unsigned *count, ProcessInfo *out) {
    ProcessInfo found[MAX_PROCESSES];
    unsigned needed = 0;
    Line *grow = find("grow", 1, device->uuid, 0);
    for (; grow && out && needed < figure((*grow)[2]); needed++)
        found[needed] = (ProcessInfo){.pid = (1 << 23) + needed};
    Line *process;
    for (unsigned nth = 0; (process = find("process", 2, kind, nth)); nth++) {
        Line *mig = find("mig", 1, (*process)[1], 0);
        uint32_t instance = mig ? (uint32_t)(mig - script.lines) : UINT32_MAX;
        if (is((*process)[1], device->uuid) || (mig && is((*mig)[5], device->uuid)))
            found[needed++] = (ProcessInfo){.pid = (uint32_t)figure((*process)[3]),
                                            .bytes = figure((*process)[4]),
                                            .gpu_instance = instance,
                                            .compute_instance = mig ? 0 : UINT32_MAX};
    }
    return hand_over(found, needed, sizeof *found, count, out);
}

#define LIST(name, kind)                                                                           \
    int name(Device *device, unsigned *count, ProcessInfo *out) {                                  \
        ENTER(device);                                                                             \
        return list(device, kind, count, out);                                                     \
    }

#ifdef BEFORE_510
LIST(nvmlDeviceGetComputeRunningProcesses_v2, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")
#else
LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")

typedef struct {
    uint32_t version;
    uint64_t total, reserved, free, used;
} MemoryV2;

int nvmlDeviceGetMemoryInfo_v2(Device *device, MemoryV2 *memory) {
    ENTER(device);
    Line *line = description(device);
    if (!line)
        return INVALID_ARGUMENT;
    if (memory->version != 0x02000028)
        return ARGUMENT_VERSION_MISMATCH;
    memory->total = figure((*line)[2]);
    memory->used = figure((*line)[3]);
    memory->reserved = figure((*line)[4]);
    memory->free = memory->total - memory->used - memory->reserved;
    return SUCCESS;
}

int nvmlDeviceGetConfComputeMemSizeInfo(void) { return NOT_SUPPORTED; }

#ifndef EARLY_535
int nvmlDeviceGetRunningProcessDetailList(void) { return NOT_SUPPORTED; }
#endif
#endif

static bool accounting_is(const Device *device, const char *mode) {
    Line *gpu = find("gpu", 1, device->uuid, 0);
    return is(gpu ? (*gpu)[5] : "none", mode);
}

int nvmlDeviceGetAccountingMode(Device *device, unsigned *enabled) {
    ENTER(device);
    *enabled = accounting_is(device, "on");
    return accounting_is(device, "none") ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceSetAccountingMode(void) {
    note("changed accounting");
    return SUCCESS;
}

int nvmlDeviceClearAccountingPids(void) { return nvmlDeviceSetAccountingMode(); }

int nvmlDeviceGetAccountingPids(Device *device, unsigned *count, uint32_t *out) {
    ENTER(device);
    if (!accounting_is(device, "on"))
        return NOT_SUPPORTED;
    uint32_t found[MAX_LINES];
    unsigned needed = 0;
    for (Line *record; (record = find("record", 1, device->uuid, needed));)
        found[needed++] = (uint32_t)figure((*record)[2]);
    return hand_over(found, needed, sizeof *found, count, out);
}

// Like the driver, it prefers an ended process's record to that of the pid's present owner.
int nvmlDeviceGetAccountingStats(Device *device, uint32_t pid, AccountingStats *stats) {
    ENTER(device);
    if (!accounting_is(device, "on"))
        return NOT_SUPPORTED;
    Line *record, *chosen = NULL;
    for (unsigned nth = 0; (record = find("record", 1, device->uuid, nth)); nth++)
        if (figure((*record)[2]) == pid && (!chosen || is((*record)[5], "ended")))
            chosen = record;
    if (!chosen)
        return NOT_FOUND;
    bool running = is((*chosen)[5], "running");
    *stats = (AccountingStats){.peak = figure((*chosen)[4]),
                               .milliseconds = !running,
                               .start = figure((*chosen)[3]),
                               .running = running};
    return SUCCESS;
}
