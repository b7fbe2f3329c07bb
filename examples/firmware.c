/* A firmware loop: load once, then gate each slice or frame with no allocation.
 *
 *     cargo xtask dist --output target/dist
 *     cc examples/firmware.c -Iinclude target/dist/lib/libautomap_gate.a -Wl,--gc-sections -s -lm -o target/firmware
 *     target/firmware src/command/demo/head-96.npy
 *     target/firmware --3d src/command/demo/head-3d.npy
 */

#include <stdio.h>
#include <string.h>

#include "automap_gate.h"

enum { NPY_HEADER_BYTES = 128 };

static AutomapEngine *open_engine(size_t rows, size_t columns, const AutomapSettings *settings) {
    AutomapEngine *engine;
    char cause[256];
    if (automap_open(&engine, NULL, rows, columns, settings, cause, sizeof cause) == AUTOMAP_STATUS_OK)
        printf("automap-gate %s, %zu bytes reserved\n", automap_version(), automap_reserved_bytes(engine));
    else
        fprintf(stderr, "%s\n", cause);
    return engine;
}

/* Whatever shows an image must show its verdict too. */
static void show(AutomapStatus status, const AutomapVerdict *verdict) {
    const char *mark = verdict->unfamiliar ? ", unfamiliar" : "";
    if (status != AUTOMAP_STATUS_OK)
        printf("no image: %s\n", automap_status_message(status));
    else if (verdict->path == AUTOMAP_PATH_NETWORK)
        printf("network: lipschitz %.3f, flags %u%s\n", verdict->lipschitz, verdict->flags, mark);
    else
        printf("ifft: %s, flags %u%s\n", verdict->reason, verdict->flags, mark);
}

static int gate_slices(FILE *receiver) {
    enum { SIDE = 96, PIXELS = SIDE * SIDE };
    static float kspace[2 * PIXELS], image[PIXELS];
    AutomapSettings settings = {.size = sizeof settings, .memory_budget = 16 << 20};
    AutomapEngine *engine = open_engine(SIDE, SIDE, &settings);
    if (!engine) return 1;

    while (fread(kspace, sizeof kspace, 1, receiver) == 1) {
        AutomapVerdict verdict = {.size = sizeof verdict};
        show(automap_reconstruct(engine, kspace, PIXELS, image, PIXELS, NULL, &verdict), &verdict);
    }
    automap_close(engine);
    return 0;
}

/* A 3D, multi-channel or shortened scan is one frame, by plane, channel, row and column. Each plane gets a verdict. */
static int gate_frames(FILE *receiver) {
    enum { PLANES = 8, CHANNELS = 1, SIDE = 64, PIXELS = PLANES * SIDE * SIDE, SAMPLES = CHANNELS * PIXELS };
    static float kspace[2 * SAMPLES], images[PIXELS];
    /* For a shortened or padded protocol, let automap_fit_settings complete these from one of its scans. */
    AutomapSettings settings = {.size = sizeof settings, .planes = PLANES, .channels = CHANNELS};
    AutomapEngine *engine = open_engine(SIDE, SIDE, &settings);
    if (!engine) return 1;

    while (fread(kspace, sizeof kspace, 1, receiver) == 1) {
        AutomapVerdict verdicts[PLANES];
        AutomapStatus status =
            automap_reconstruct_frame(engine, kspace, SAMPLES, images, PIXELS, NULL, verdicts, sizeof *verdicts, PLANES);
        for (int plane = 0; plane < PLANES; plane++) show(status, &verdicts[plane]);
    }
    automap_close(engine);
    return 0;
}

int main(int argc, char **argv) {
    /* A demonstration scan stands in for the receiver. */
    int is_3d = argc == 3 && strcmp(argv[1], "--3d") == 0;
    FILE *receiver = argc == 2 + is_3d ? fopen(argv[argc - 1], "rb") : NULL;
    if (!receiver || fseek(receiver, NPY_HEADER_BYTES, SEEK_SET) != 0) {
        fputs("usage: firmware head-96.npy, or firmware --3d head-3d.npy\n", stderr);
        return 2;
    }
    int failed = is_3d ? gate_frames(receiver) : gate_slices(receiver);
    return fclose(receiver) || failed;
}
