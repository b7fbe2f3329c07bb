/* A firmware loop: load once, then gate each slice with no allocation.
 *
 *     cc examples/firmware.c -Iinclude target/release/libautomap_gate.a -lm -o target/firmware
 *     target/firmware src/command/demo/head-96.npy
 */

#include <stdio.h>

#include "automap_gate.h"

enum { ROWS = 96, COLUMNS = 96, PIXELS = ROWS * COLUMNS, NPY_HEADER_BYTES = 128 };

static float kspace[2 * PIXELS], image[PIXELS];

int main(int argc, char **argv) {
    /* The demonstration scan stands in for the receiver. */
    FILE *receiver = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!receiver || fseek(receiver, NPY_HEADER_BYTES, SEEK_SET) != 0) {
        fputs("usage: firmware head-96.npy\n", stderr);
        return 2;
    }

    AutomapEngine *engine;
    AutomapSettings settings = {.size = sizeof settings, .memory_budget = 16 << 20};
    char cause[256];
    if (automap_open(&engine, NULL, ROWS, COLUMNS, &settings, cause, sizeof cause) != AUTOMAP_STATUS_OK) {
        fprintf(stderr, "%s\n", cause);
        return 1;
    }
    printf("automap-gate %s, %zu bytes reserved\n", automap_version(), automap_reserved_bytes(engine));

    while (fread(kspace, sizeof kspace, 1, receiver) == 1) {
        AutomapVerdict verdict = {.size = sizeof verdict};
        AutomapStatus status = automap_reconstruct(engine, kspace, PIXELS, image, PIXELS, NULL, &verdict);
        if (status != AUTOMAP_STATUS_OK)
            printf("no image: %s\n", automap_status_message(status));
        else if (verdict.path == AUTOMAP_PATH_NETWORK)
            printf("network: lipschitz %.3f, flags %u\n", verdict.lipschitz, verdict.flags);
        else
            printf("ifft: %s, flags %u\n", verdict.reason, verdict.flags);
    }
    automap_close(engine);
    return fclose(receiver);
}
