# Builds the example, `run`. To use the network in your own program, leave out main.c.
CFLAGS ?= -O2 -Wall -Wextra

# Without the loader's development package there is only the library's versioned name.
ifeq ($(shell uname),Darwin)
OPENCL ?= -framework OpenCL
else ifeq ($(shell $(CC) -print-file-name=libOpenCL.so),libOpenCL.so)
OPENCL ?= -l:libOpenCL.so.1
else
OPENCL ?= -lOpenCL
endif

SOURCES = main.c network.c device.c files.c plan.c

run: $(SOURCES) network.h internal.h opencl.h
	$(CC) -std=c99 $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(SOURCES) $(OPENCL) $(LDLIBS)

.PHONY: clean
clean:
	rm -f run
