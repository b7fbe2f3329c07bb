/* Runs one square slice through the C interface, with a trajectory or with calibration lines, and prints its path.
 *
 *     gaps trajectory|calibration SIDE CHANNELS READOUTS SAMPLES KSPACE EXTRA IMAGE
 *
 * The last three are files of bare floats. EXTRA holds the places or the lines. */

#include "watch.h"

#include <stdio.h>
#include <string.h>

#include "automap_gate.h"

/* The values end at a guard page. */
static float *read_floats(const char *path, size_t count) {
    float *values = guarded(count * sizeof(float), 1);
    FILE *file = fopen(path, "rb");
    assert(file && fread(values, sizeof(float), count, file) == count && fclose(file) == 0);
    return values;
}

int main(int argc, char **argv) {
    assert(argc == 9);
    size_t side = atoi(argv[2]), channels = atoi(argv[3]), readouts = atoi(argv[4]), length = atoi(argv[5]);
    size_t samples = channels * readouts * length, pixels = side * side;
    float *kspace = read_floats(argv[6], 2 * samples), *image = guarded(pixels * sizeof(float), 1), *places = NULL;
    AutomapSettings settings = {.size = sizeof settings, .channels = channels, .threshold = 9};
    AutomapSliceOptions options = {.size = sizeof options};
    if (strcmp(argv[1], "trajectory") == 0) {
        settings.trajectory = places = read_floats(argv[7], 2 * readouts * length);
        settings.trajectory_shape[0] = readouts, settings.trajectory_shape[1] = length, settings.trajectory_shape[2] = 2;
    } else {
        options.calibration = read_floats(argv[7], 2 * samples);
    }
    assert(automap_fit_settings(&settings, side, side, kspace, samples) == AUTOMAP_STATUS_OK);

    AutomapEngine *engine;
    assert(automap_open(&engine, NULL, side, side, &settings, NULL, 0) == AUTOMAP_STATUS_OK);
    /* The engine has its own copy. */
    if (places) memset(places, 0xff, 2 * readouts * length * sizeof(float));
    size_t at_load = allocations;
    AutomapVerdict verdict = {.size = sizeof verdict};
    for (int round = 0; round < 2; round++)
        assert(automap_reconstruct(engine, kspace, samples, image, pixels, &options, &verdict) == AUTOMAP_STATUS_OK);
    assert(at_load > 0 && allocations == at_load);
    automap_close(engine);

    puts(verdict.path == AUTOMAP_PATH_NETWORK ? "network" : verdict.reason);
    FILE *file = fopen(argv[8], "wb");
    assert(file && fwrite(image, sizeof(float), pixels, file) == pixels);
    return fclose(file);
}
