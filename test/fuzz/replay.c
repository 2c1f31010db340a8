/* Feeds each file of a corpus to a fuzz target, without libFuzzer. */
#include <dirent.h>
#include <string.h>

#include "base/file.h"
#include "base/units.h"
#include "test/fuzz/fuzz.h"

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    DIR *corpus = opendir(argv[1]);
    REQUIRE(corpus);
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(corpus));) {
        if (entry->d_name[0] == '.')
            continue;
        BUFFER(input);
        REQUIRE(file_read(dirfd(corpus), entry->d_name, 16 * MIB, &input) == 0);
        /* Without the buffer's spare room, so that a read past the end is seen. */
        FREED uint8_t *exact = must_realloc(NULL, input.size);
        memcpy(exact, buffer_text(&input), input.size);
        printf("%s\n", entry->d_name);
        fflush(stdout);
        LLVMFuzzerTestOneInput(exact, input.size);
        count++;
    }
    closedir(corpus);
    REQUIRE(count > 0);
    return 0;
}
