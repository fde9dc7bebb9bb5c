/* Sorts pseudo-random numbers with Shell's method. Usage: sort COUNT */
#include <stdio.h>
#include <stdlib.h>

/* Each pass's gap is the last one's divided by this. A large value makes it an insertion sort. */
#define SHRINK 3

static void sort(unsigned *values, size_t count) {
    for (size_t gap = count; gap > 1;) {
        gap = gap > SHRINK ? gap / SHRINK : 1;
        for (size_t next = gap; next < count; next++) {
            unsigned value = values[next];
            size_t place = next;
            for (; place >= gap && values[place - gap] > value; place -= gap) {
                values[place] = values[place - gap];
            }
            values[place] = value;
        }
    }
}

int main(int argc, char **argv) {
    size_t count = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    unsigned *values = count > 0 ? calloc(count, sizeof *values) : NULL;
    if (!values) {
        fputs("usage: sort COUNT\n", stderr);
        return 2;
    }
    for (size_t index = 0; index < count; index++) {
        values[index] = (unsigned)rand();
    }
    sort(values, count);
    printf("median %u\n", values[count / 2]);
    free(values);
    return 0;
}
