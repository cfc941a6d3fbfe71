// The little of a C library that reading /proc needs. The real one may take locks.

#include "helper.h"

static char *append_number(char *out, long number) {
  if (number >= 10) out = append_number(out, number / 10);
  *out = (char)('0' + number % 10);
  return out + 1;
}

long fill(char *out, const char *format, long first, long second) {
  char *end = out;
  for (; *format; format++) {
    if (*format == '%') {
      end = append_number(end, first);
      first = second;
    } else {
      *end++ = *format;
    }
  }
  *end = 0;
  return end - out;
}

long take_number(const char **text) {
  const char *at = *text;
  bool is_hex = at[0] == '0' && at[1] == 'x';
  unsigned long number = 0;
  for (at += is_hex ? 2 : 0;; at++) {
    bool is_letter = is_hex && *at >= 'a' && *at <= 'f';
    if (!is_letter && (*at < '0' || *at > '9')) break;
    number = number * (is_hex ? 16 : 10) + (unsigned long)(is_letter ? *at - 'a' + 10 : *at - '0');
  }
  *text = *at ? at + 1 : at;
  return (long)number;
}

void read_text(const char *path, char *out, long size) {
  long fd = SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  long length = fd < 0 ? 0 : SYS(read, fd, out, size - 1);
  out[length < 0 ? 0 : length] = 0;
  if (fd >= 0) SYS(close, fd);
}

long each_number(const char *folder, long (*visit)(int number, int reader)) {
  struct entry {
    unsigned long inode;
    long offset;
    unsigned short bytes;
    unsigned char type;
    char name[];
  };
  _Alignas(struct entry) char entries[4096];
  long reader = SYS(openat, AT_FDCWD, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (reader < 0) return reader;
  long result = 0;
  while (result >= 0 && (result = SYS(getdents64, reader, entries, sizeof entries)) > 0) {
    for (long at = 0, end = result; at < end && result >= 0;) {
      const struct entry *entry = (const struct entry *)(entries + at);
      const char *name = entry->name;
      if (*name != '.') result = visit((int)take_number(&name), (int)reader);
      at += entry->bytes;
    }
  }
  SYS(close, reader);
  return result;
}
