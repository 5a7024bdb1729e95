// Whether this is a build with a sanitizer, which GCC and Clang each tell in their own way.
#pragma once

#ifdef __has_feature
#define AC_HAS_FEATURE(feature) __has_feature(feature)
#else
#define AC_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || AC_HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define AC_ADDRESS_SANITIZER 1
#else
#define AC_ADDRESS_SANITIZER 0
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

#if AC_ADDRESS_SANITIZER || defined(__SANITIZE_THREAD__) || AC_HAS_FEATURE(thread_sanitizer)
#define AC_SANITIZER_OWNS_MALLOC 1
#else
#define AC_SANITIZER_OWNS_MALLOC 0
#endif
