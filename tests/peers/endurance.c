/* Runs the C interface for a given number of slices, mixed with faults. Results must not change, the heap must not be
 * touched, and each buffer lies against a guard page: first at its start, then at its end. */

#include "watch.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "automap_gate.h"

enum { ROWS = 16, COLUMNS = 17, PIXELS = ROWS * COLUMNS };
enum { SOUND, FORCED, SPIKE, LOST_LINE, NOT_A_NUMBER, EMPTY, GAIN_JUMP, SHORT_BUFFER, CASES };

static void acquire(float *kspace, int kind) {
    srand(1);
    for (int at = 0; at < 2 * PIXELS; at++) {
        float sample = (float)rand() / (float)RAND_MAX - 0.5f + (at / 2 == ROWS / 2 * COLUMNS + COLUMNS / 2 ? 20 : 0);
        int is_lost = kind == EMPTY || (kind == LOST_LINE && at / 2 / COLUMNS == 5);
        kspace[at] = is_lost ? 0 : kind == GAIN_JUMP ? 1e9f * sample : sample;
    }
    kspace[40] += kind == SPIKE ? 1e3f : kind == NOT_A_NUMBER ? NAN : 0;
}

int main(int argc, char **argv) {
    assert(argc == 2);
    long slices = atol(argv[1]);
    AutomapEngine *engine;
    assert(automap_open(&engine, NULL, ROWS, COLUMNS, NULL, NULL, 0) == AUTOMAP_STATUS_OK);

    struct { float *kspace, *image, *map; AutomapVerdict *verdict; } buffers[2];
    static struct { float image[PIXELS], map[PIXELS]; AutomapVerdict verdict; } first[CASES], now;
    for (int at_end = 0; at_end < 2; at_end++) {
        buffers[at_end].kspace = guarded(2 * sizeof now.image, at_end);
        buffers[at_end].image = guarded(sizeof now.image, at_end);
        buffers[at_end].map = guarded(sizeof now.map, at_end);
        buffers[at_end].verdict = guarded(sizeof now.verdict, at_end);
    }

    size_t at_load = allocations;
    for (long slice = 0; slice < slices; slice++) {
        int kind = slice % CASES, side = slice / CASES % 2;
        float *kspace = buffers[side].kspace, *image = buffers[side].image, *map = buffers[side].map;
        AutomapVerdict *verdict = buffers[side].verdict;
        AutomapSliceOptions options = {sizeof options, map, .force = kind == FORCED ? AUTOMAP_PATH_NETWORK : 0};
        verdict->size = sizeof *verdict;
        acquire(kspace, kind);
        AutomapStatus status =
            automap_reconstruct(engine, kspace, PIXELS, image, PIXELS - (kind == SHORT_BUFFER), &options, verdict);
        assert(status == (kind == NOT_A_NUMBER   ? AUTOMAP_STATUS_NOT_FINITE
                          : kind == SHORT_BUFFER ? AUTOMAP_STATUS_BUFFER_SIZE
                                                 : AUTOMAP_STATUS_OK));
        memcpy(now.image, image, sizeof now.image);
        memcpy(now.map, map, sizeof now.map);
        now.verdict = *verdict;
        if (slice < CASES) first[kind] = now;
        assert(memcmp(&first[kind], &now, sizeof now) == 0);
    }
    assert(allocations == at_load);
    assert(first[FORCED].verdict.path == AUTOMAP_PATH_NETWORK && first[NOT_A_NUMBER].verdict.path == AUTOMAP_PATH_NONE);
    assert(first[SPIKE].verdict.flags & AUTOMAP_FLAG_SPIKE && first[LOST_LINE].verdict.flags & AUTOMAP_FLAG_LOST_LINES);
    automap_close(engine);
    printf("%ld slices, %zu allocations at load and none after\n", slices, at_load);
    return 0;
}
