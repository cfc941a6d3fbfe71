// Reads the host's requests, and sets their variables. src/lang/bash/request.rs has their format.
#include <string.h>

#include "driver.h"

// The caller frees it. The shell exits if the host has gone.
static char *read_field(void) {
  static char buffer[1 << 16];
  static size_t start, end;
  char *field = NULL;
  for (size_t length = 0;;) {
    if (start == end) {
      ssize_t count = zread(REQUESTS, buffer, sizeof buffer);
      if (count <= 0) exit_shell(0);
      start = 0;
      end = (size_t)count;
    }
    const char *last = memchr(buffer + start, 0, end - start);
    size_t count = last ? (size_t)(last - buffer) + 1 - start : end - start;
    field = xrealloc(field, length + count);
    memcpy(field + length, buffer + start, count);
    length += count;
    start += count;
    if (last) return field;
  }
}

bool assign(const char *name, const char *value) {
  // As an integer or a reference, the old variable would evaluate the text.
  CALL(unset_builtin, "-n", name);
  if (CALL(unset_builtin, "-v", name) != 0) return false;
  CALL(printf_builtin, "-v", name, "%s", value);
  // Under `set -a` it would reach every program.
  CALL(export_builtin, "-n", name);
  return true;
}

struct request read_request(void) {
  struct request request = {.id = read_field()};
  request.flags = read_field();
  request.input = read_field();
  char *name;
  while (*(name = read_field())) {
    char *value = read_field();
    if (assign(name, value) || request.refused) {
      xfree(name);
    } else {
      request.refused = name;
    }
    xfree(value);
  }
  xfree(name);
  request.code = read_field();
  return request;
}

void free_request(const struct request *request) {
  char *fields[] = {request->id, request->flags, request->input, request->code, request->refused};
  for (size_t at = 0; at < COUNT(fields); at++) xfree(fields[at]);
}
