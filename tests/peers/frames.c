/* Runs one frame through the C interface under some strain, and prints its verdicts as one JSON object a line.
 *
 *     frames TRIAL PLANES CHANNELS ROWS COLUMNS THREADS KSPACE IMAGES
 *
 * KSPACE and IMAGES are files of bare floats. The trials are the functions of the same name. */

#include "watch.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "automap_gate.h"

enum { ROUNDS = 4, REFUSED = 3, CAP_STEP = 128 << 10, OPENINGS_WANTED = 8, PATIENCE_SECONDS = 120 };

typedef struct {
    float *kspace, *images;
    AutomapVerdict *verdicts;
} Buffers;

static AutomapSettings settings = {.size = sizeof settings};
static size_t rows, columns, planes, pixels, samples;
/* The results in `wanted` are those of an undisturbed engine. The others lie against a guard page at either end. */
static Buffers wanted, sides[2];

static Buffers buffers(int at_end) {
    return (Buffers){guarded(2 * samples * sizeof(float), at_end), guarded(pixels * sizeof(float), at_end),
                     guarded(planes * sizeof(AutomapVerdict), at_end)};
}

static AutomapStatus open_engine(AutomapEngine **engine) {
    return automap_open(engine, NULL, rows, columns, &settings, NULL, 0);
}

static AutomapStatus reconstruct(AutomapEngine *engine, Buffers in) {
    return automap_reconstruct_frame(engine, in.kspace, samples, in.images, pixels, NULL, in.verdicts,
                                     sizeof *in.verdicts, planes);
}

static void assert_results_are_as_wanted(AutomapEngine *engine, Buffers in) {
    memset(in.images, 0, pixels * sizeof(float));
    assert(reconstruct(engine, in) == AUTOMAP_STATUS_OK);
    assert(memcmp(in.images, wanted.images, pixels * sizeof(float)) == 0);
    assert(memcmp(in.verdicts, wanted.verdicts, planes * sizeof(AutomapVerdict)) == 0);
}

/* The exit status of a child, which must not have been killed. */
static int outcome_of(pid_t child) {
    int status;
    assert(child > 0 && waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status)) fprintf(stderr, "a child was killed by signal %d\n", WTERMSIG(status));
    assert(WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* Sound frames between faulty ones give the same results every time, and none of them allocates. */
static void endure(AutomapEngine *engine) {
    for (int round = 0; round < ROUNDS; round++) {
        Buffers in = sides[round % 2];
        float *sample = &in.kspace[2 * samples / 3], sound = *sample;
        *sample = round < ROUNDS / 2 ? NAN : 1e4f;
        assert(reconstruct(engine, in) == (isnan(*sample) ? AUTOMAP_STATUS_NOT_FINITE : AUTOMAP_STATUS_OK));
        for (size_t plane = 0; plane < planes; plane++)
            assert((in.verdicts[plane].path == AUTOMAP_PATH_NONE) == !!isnan(*sample));
        *sample = sound;
        assert_results_are_as_wanted(engine, in);
    }
}

/* A child has none of the engine's threads. It must still be able to close it, and to run it and then close it. */
static void after_fork(AutomapEngine *engine) {
    for (int runs_first = 0; runs_first < 2; runs_first++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(PATIENCE_SECONDS);
            if (runs_first) assert_results_are_as_wanted(engine, sides[0]);
            automap_close(engine);
            _exit(0);
        }
        assert(outcome_of(child) == 0);
        assert_results_are_as_wanted(engine, sides[1]);
    }
}

static size_t mapped_bytes(void) {
    size_t pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    assert(statm && fscanf(statm, "%zu", &pages) == 1 && fclose(statm) == 0);
    return pages * sysconf(_SC_PAGESIZE);
}

/* With no address space to spare, and then more and more, opening either says so or gives an engine that works. */
static void under_caps(void) {
    size_t refusals = 0, mapped = mapped_bytes();
    for (size_t spare = 0, openings = 0; openings < OPENINGS_WANTED; spare += CAP_STEP) {
        pid_t child = fork();
        if (child == 0) {
            alarm(PATIENCE_SECONDS);
            assert(setrlimit(RLIMIT_AS, &(struct rlimit){mapped + spare, mapped + spare}) == 0);
            AutomapEngine *engine;
            AutomapStatus status = open_engine(&engine);
            if (status == AUTOMAP_STATUS_OUT_OF_MEMORY && !engine) _exit(REFUSED);
            if (status != AUTOMAP_STATUS_OK) _exit(10 + status);
            assert(reconstruct(engine, sides[0]) == AUTOMAP_STATUS_OK);
            automap_close(engine);
            _exit(0);
        }
        fprintf(stderr, "%zu bytes to spare\n", spare);
        int outcome = outcome_of(child);
        if (outcome > REFUSED) fprintf(stderr, "%s\n", automap_status_message(outcome - 10));
        assert(outcome == 0 || outcome == REFUSED);
        outcome == REFUSED ? refusals++ : openings++;
    }
    assert(refusals > 0);
}

static void print(const AutomapVerdict *verdict) {
    printf("{\"path\": \"%s\", \"reason\": \"%s\", \"flags\": %u, \"unfamiliar\": %u, \"coils\": %u, \"antennas\": %lu",
           verdict->path == AUTOMAP_PATH_NETWORK ? "network" : "ifft", verdict->reason ? verdict->reason : "",
           verdict->flags, verdict->unfamiliar, verdict->coils, (unsigned long)verdict->antennas[0]);
#define SCORE(name) isnan(verdict->name) ? printf(", \"" #name "\": null") : printf(", \"" #name "\": %.17g", verdict->name)
    SCORE(lipschitz), SCORE(variance), SCORE(predicted_error), SCORE(error_ratio), SCORE(disagreement);
    SCORE(ood_score), SCORE(noisiness), SCORE(noise_sd), SCORE(measured_share), SCORE(antenna_gain_db);
    puts("}");
}

int main(int argc, char **argv) {
    assert(argc == 9);
    const char *trial = argv[1];
    planes = settings.planes = atoi(argv[2]), settings.channels = atoi(argv[3]);
    rows = atoi(argv[4]), columns = atoi(argv[5]), settings.threads = atoi(argv[6]);
    pixels = planes * rows * columns, samples = pixels * settings.channels;
    wanted = buffers(0), sides[0] = buffers(0), sides[1] = buffers(1);
    FILE *kspace = fopen(argv[7], "rb"), *images = fopen(argv[8], "wb");
    assert(kspace && images && fread(wanted.kspace, 2 * sizeof(float), samples, kspace) == samples);
    for (int side = 0; side < 2; side++) memcpy(sides[side].kspace, wanted.kspace, 2 * samples * sizeof(float));
    assert(automap_fit_settings(&settings, rows, columns, wanted.kspace, samples) == AUTOMAP_STATUS_OK);
    /* This comes before any engine, since the heap would keep that engine's memory for the next. */
    if (strcmp(trial, "under_caps") == 0) under_caps();

    AutomapEngine *engine;
    size_t before_load = allocations;
    assert(open_engine(&engine) == AUTOMAP_STATUS_OK);
    size_t at_load = allocations;
    assert(at_load > before_load && "the counter must see the load");
    assert(reconstruct(engine, wanted) == AUTOMAP_STATUS_OK);
    if (strcmp(trial, "endure") == 0) endure(engine);
    else if (strcmp(trial, "after_fork") == 0) after_fork(engine);
    else assert(strcmp(trial, "under_caps") == 0);
    assert(allocations == at_load);
    fprintf(stderr, "%zu allocations at load and none after\n", at_load - before_load);

    automap_close(engine);
    for (size_t plane = 0; plane < planes; plane++) print(&wanted.verdicts[plane]);
    assert(fwrite(wanted.images, sizeof(float), pixels, images) == pixels);
    return fclose(kspace) || fclose(images);
}
