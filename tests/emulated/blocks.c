/* A plugin for qemu-aarch64 7.2 that counts how often each block of instructions runs.
 *
 * At each getppid it writes the blocks that ran since the last one to standard error, and then a line "mark". A block is a
 * line with its count, its address, and its instructions in hexadecimal. The guest's work must be on one thread. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian does not ship qemu's header for plugins. */
struct translated;
struct instruction;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, struct translated *));
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t plugin, void (*callback)(uint64_t, unsigned, int64_t, int64_t));
void qemu_plugin_register_vcpu_tb_exec_inline(struct translated *block, int operation, void *counter, uint64_t step);
uint64_t qemu_plugin_tb_vaddr(const struct translated *block);
size_t qemu_plugin_tb_n_insns(const struct translated *block);
struct instruction *qemu_plugin_tb_get_insn(const struct translated *block, size_t index);
const void *qemu_plugin_insn_data(const struct instruction *instruction);
int qemu_plugin_version = 1;
enum { ADD = 0, GETPPID = 173 };

static struct block {
    struct block *earlier;
    uint64_t count, address;
    size_t length;
    uint32_t instructions[];
} *latest;

static void on_translation(uint64_t plugin, struct translated *translated) {
    size_t length = qemu_plugin_tb_n_insns(translated);
    struct block *block = calloc(1, sizeof *block + length * sizeof(uint32_t));
    if (!block) abort();
    block->earlier = latest;
    block->address = qemu_plugin_tb_vaddr(translated);
    block->length = length;
    for (size_t at = 0; at < length; at++) {
        memcpy(&block->instructions[at], qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, at)), sizeof(uint32_t));
    }
    qemu_plugin_register_vcpu_tb_exec_inline(translated, ADD, &block->count, 1);
    latest = block;
}

static void on_system_call(uint64_t plugin, unsigned core, int64_t number, int64_t result) {
    if (number != GETPPID) return;
    for (struct block *block = latest; block; block->count = 0, block = block->earlier) {
        if (!block->count) continue;
        fprintf(stderr, "block %" PRIu64 " %" PRIu64, block->count, block->address);
        for (size_t at = 0; at < block->length; at++) fprintf(stderr, " %08" PRIx32, block->instructions[at]);
        fputc('\n', stderr);
    }
    fputs("mark\n", stderr);
    fflush(stderr);
}

int qemu_plugin_install(uint64_t plugin, const void *about, int argc, char **argv) {
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    qemu_plugin_register_vcpu_syscall_ret_cb(plugin, on_system_call);
    return 0;
}
