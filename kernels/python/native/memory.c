// Shared memory, which the standby has in common with the worker, and so must save and put back.
//
// Both happen while no other thread runs, since one could unmap a region or act on its old content.

#include "helper.h"

#include <sys/mman.h>

// It writes only what differs, since a thread may have mapped something read-only there after the list was made.
static void copy_words(volatile long *to, const volatile long *from, long size) {
  for (long i = 0; i < size / (long)sizeof *to; i++) {
    if (to[i] != from[i]) to[i] = from[i];
  }
}

void save_regions(struct region *regions, int count) {
  for (struct region *region = regions; region < regions + count; region++) {
    // This does nothing but fail if a part is no longer mapped.
    if (SYS(msync, region->start, region->size, MS_ASYNC) < 0) region->size = 0;
    copy_words(region->saved, region->start, region->size);
  }
}

void restore_regions(const struct region *regions, int count) {
  for (const struct region *region = regions; region < regions + count; region++) {
    copy_words(region->start, region->saved, region->size);
  }
}
