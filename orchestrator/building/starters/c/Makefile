libmine.so: kernels.c stridebench.h
	$(CC) -O3 -march=native -Wall -shared -fPIC -o $@ kernels.c
