/* frame PLANES CHANNELS ROWS COLUMNS DWELL READOUTS SAMPLES: prints the milliseconds of one warm call of the C interface.
 *
 * It reads k-space from its input, then a field map if DWELL is not zero, and then a trajectory if READOUTS is not. */

#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "automap_gate.h"

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static float *read_floats(size_t count) {
    float *values = calloc(count, sizeof(float));
    if (!values || fread(values, sizeof(float), count, stdin) != count) exit(2);
    return values;
}

int main(int argc, char **argv) {
    if (argc != 8) return 2;
    AutomapSettings settings = {.size = sizeof settings, .planes = atoi(argv[1]), .channels = atoi(argv[2])};
    size_t rows = atoi(argv[3]), columns = atoi(argv[4]), planes = settings.planes, pixels = planes * rows * columns;
    size_t readouts = atoi(argv[6]), length = atoi(argv[7]);
    size_t samples = (readouts ? readouts * length : pixels) * settings.channels;
    float *kspace = read_floats(2 * samples), *images = calloc(pixels, sizeof(float));
    AutomapVerdict *verdicts = calloc(planes, sizeof *verdicts);
    if (!images || !verdicts) return 2;
    AutomapStatus status = readouts ? AUTOMAP_STATUS_OK : automap_fit_settings(&settings, rows, columns, kspace, samples);
    if ((settings.dwell_time_us = atof(argv[5]))) {
        settings.field_map = read_floats(settings.field_map_pixels = pixels);
    }
    if (readouts) {
        settings.trajectory = read_floats(readouts * length * 3);
        settings.trajectory_shape[0] = readouts;
        settings.trajectory_shape[1] = length;
        settings.trajectory_shape[2] = 3;
    }

    AutomapEngine *engine = NULL;
    if (status == AUTOMAP_STATUS_OK) status = automap_open(&engine, NULL, rows, columns, &settings, NULL, 0);
    double elapsed = 0;
    for (int call = 0; call < 2 && status == AUTOMAP_STATUS_OK; call++) {
        double start = milliseconds();
        status =
            automap_reconstruct_frame(engine, kspace, samples, images, pixels, NULL, verdicts, sizeof *verdicts, planes);
        elapsed = milliseconds() - start;
    }
    automap_close(engine);
    if (status != AUTOMAP_STATUS_OK) {
        fprintf(stderr, "%s\n", automap_status_message(status));
        return 1;
    }
    printf("%f\n", elapsed);
    return 0;
}
