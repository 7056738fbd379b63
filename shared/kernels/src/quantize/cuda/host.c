// Runs the CUDA kernel's source on the host, for tests.
// Usage: host GROUPS FORMAT BITS GROUP < weights > packed, scales and squares

#include <stdio.h>
#include <stdlib.h>

#include "quantize.cu"

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    size_t groups = atoi(argv[1]), format = atoi(argv[2]), bits = atoi(argv[3]), group = atoi(argv[4]);
    size_t width = format == F32 ? 4 : 2, words = groups * ((group * bits + 31) / 32);
    void *source = calloc(groups * group, width), *scales = calloc(groups, width);
    unsigned *packed = calloc(words, sizeof *packed);
    float *squares = calloc(2 * groups, sizeof *squares);
    if (fread(source, width, groups * group, stdin) != groups * group) return 1;

    for (size_t index = 0; index < groups; index++) {
        quantize_group(index, format, bits, group, source, packed, scales, squares);
    }
    fwrite(packed, sizeof *packed, words, stdout);
    fwrite(scales, width, groups, stdout);
    fwrite(squares, sizeof *squares, 2 * groups, stdout);
    return 0;
}
