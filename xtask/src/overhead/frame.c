/* frame PLANES CHANNELS ROWS COLUMNS < KSPACE: prints the milliseconds of one warm call of the C interface. */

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

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    AutomapSettings settings = {.size = sizeof settings, .planes = atoi(argv[1]), .channels = atoi(argv[2])};
    size_t rows = atoi(argv[3]), columns = atoi(argv[4]), planes = settings.planes;
    size_t pixels = planes * rows * columns, samples = pixels * settings.channels;
    float *kspace = calloc(samples, 2 * sizeof(float)), *images = calloc(pixels, sizeof(float));
    AutomapVerdict *verdicts = calloc(planes, sizeof *verdicts);
    if (!kspace || !images || !verdicts || fread(kspace, 2 * sizeof(float), samples, stdin) != samples) return 2;

    AutomapEngine *engine = NULL;
    AutomapStatus status = automap_fit_settings(&settings, rows, columns, kspace, samples);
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
