#include "base/wipe.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arena.h"
#include "base/error.h"

enum {
    STACK_WIPED = 64 * 1024
};

void wipe_free(void *block)
{
    size_t size = malloc_usable_size(block);
    if (block && size <= WIPE_SIZE_MAX)
        explicit_bzero(block, size);
    free(block);
}

void *wipe_realloc(void *block, size_t size)
{
    size_t held = malloc_usable_size(block);
    if (!block || held > WIPE_SIZE_MAX)
        return must_realloc(block, size);
    void *moved = memcpy(must_realloc(NULL, size), block, SMALLER(held, size));
    wipe_free(block);
    return moved;
}

/* printf and the dynamic linker leave pieces there. */
static __attribute__((noinline)) void wipe_stack(void)
{
    char below[STACK_WIPED];
    explicit_bzero(below, sizeof(below));
}

void wipe_texts(const char *const *list)
{
    if (!list || !*list)
        return;
    for (; *list; list++)
        explicit_bzero((char *)*list, strlen(*list));
    wipe_stack();
}

int wipe_texts_on_fork(const char **list)
{
    size_t size = 0;
    for (const char **text = list; *text; text++)
        size += strlen(*text) + 1;
    if (size == 0)
        return 0;
    char *place = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (place == MAP_FAILED || madvise(place, size, MADV_WIPEONFORK) < 0)
        return negative_errno();
    for (; *list; list++) {
        /* A byte at a time: a child also inherits the wide registers that memcpy would fill. */
        volatile char *from = (char *)*list;
        for (*list = place; (*place++ = *from); from++)
            *from = '\0';
    }
    wipe_stack();
    return 0;
}
