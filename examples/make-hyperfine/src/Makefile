OPT ?= O2

sort: sort.c
	$(CC) -$(OPT) -Wall -Wextra -Werror -o $@ $<
