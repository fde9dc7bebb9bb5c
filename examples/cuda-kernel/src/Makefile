TILE ?= 32
ARCH ?= sm_80

out/transpose: out/main.o out/kernel.o
	nvcc -arch=$(ARCH) $^ -o $@

out/%.o: %.cu kernel.h Makefile
	mkdir -p out
	nvcc -arch=$(ARCH) -O3 -DTILE=$(TILE) -c $< -o $@
