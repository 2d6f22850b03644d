# make                       builds `run`, a program to try the network with
# make library               builds a static library, to link into your own program
# make ANDROID_NDK=FOLDER    builds either for Android; ANDROID_ABI and ANDROID_API may be set too
#
# Run `make clean` before building for another platform.
NAME = convsel
CFLAGS ?= -O2 -Wall -Wextra

# Many machines set ANDROID_NDK for other tools, so only the command line asks for Android.
ifeq ($(origin ANDROID_NDK),command line)
ANDROID_ABI ?= arm64-v8a
ANDROID_API ?= 21
TRIPLE_arm64-v8a = aarch64-linux-android
TRIPLE_armeabi-v7a = armv7a-linux-androideabi
TRIPLE_x86_64 = x86_64-linux-android
TRIPLE_x86 = i686-linux-android
TRIPLE = $(or $(TRIPLE_$(ANDROID_ABI)),$(error ANDROID_ABI must be arm64-v8a, armeabi-v7a, x86_64 or x86))
TOOLS = $(or $(firstword $(wildcard $(ANDROID_NDK)/toolchains/llvm/prebuilt/*/bin)),$(error $(ANDROID_NDK) is no NDK: it has no toolchains/llvm/prebuilt))
CC = $(TOOLS)/clang --target=$(TRIPLE)$(ANDROID_API)
AR = $(TOOLS)/llvm-ar
endif

# What counts is the compiler's target, not this machine. With no library to link, the program looks
# for one when it runs. Without the loader's development package there is only its versioned name.
TARGET := $(shell $(CC) -dumpmachine)
finds = $(filter-out $(1),$(shell $(CC) -print-file-name=$(1)))
ifdef OPENCL
else ifneq ($(findstring android,$(TARGET)),)
OPENCL = -ldl
else ifneq ($(findstring apple,$(TARGET)),)
OPENCL = -framework OpenCL
else ifneq ($(call finds,libOpenCL.so)$(findstring mingw,$(TARGET)),)
OPENCL = -lOpenCL
else ifneq ($(call finds,libOpenCL.so.1),)
OPENCL = -l:libOpenCL.so.1
else
OPENCL = -ldl -pthread
DEFINES = -DCONVSEL_DLOPEN=1
endif

SOURCES = network.c device.c files.c plan.c
OBJECTS = $(SOURCES:.c=.o)
HEADERS = $(wildcard *.h)
COMPILE = $(CC) -std=c99 $(DEFINES) $(CPPFLAGS) $(CFLAGS)

run: main.c $(SOURCES) $(HEADERS)
	$(COMPILE) $(LDFLAGS) -o $@ main.c $(SOURCES) $(OPENCL) $(LDLIBS)

library: lib$(NAME).a

lib$(NAME).a: $(OBJECTS)
	$(AR) rcs $@ $(OBJECTS)

%.o: %.c $(HEADERS)
	$(COMPILE) -fPIC -c -o $@ $<

.PHONY: library clean
clean:
	rm -f run lib$(NAME).a $(OBJECTS)
