#!/bin/bash
#SBATCH --nodes=2
export FLAG=$((SIZE * 2))
tool "${FLAG:-1}" | tee log &
wait
