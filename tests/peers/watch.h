/* Watches the library's use of memory: counts every allocation, and lays buffers against guard pages. */

#define _DEFAULT_SOURCE
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* These replace the C library's, for the library under test too, and count the calls of all threads. */
static _Atomic size_t allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { return atomic_fetch_add(&allocations, 1), __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return atomic_fetch_add(&allocations, 1), __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return atomic_fetch_add(&allocations, 1), __libc_realloc(old, size); }
int posix_memalign(void **out, size_t alignment, size_t size) {
    allocations++;
    return (*out = memalign(alignment, size)) ? 0 : ENOMEM;
}

/* Zeros, with a page that faults right before them or, if `at_end`, right after them. */
static void *guarded(size_t bytes, int at_end) {
    size_t page = sysconf(_SC_PAGESIZE), inside = (bytes + page - 1) / page * page;
    char *area = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(area != MAP_FAILED && mprotect(area + page, inside, PROT_READ | PROT_WRITE) == 0);
    return area + page + (at_end ? inside - bytes : 0);
}
