// Paths and files. Whatever changes a file fails, naming it, when the system refuses.
#pragma once

#include "base/words.h"

const char *path_join(Context *cx, const char *folder, const char *name);
const char *path_parent(Context *cx, const char *path);  // "." for a bare name
const char *path_name(const char *path);                 // after the last slash
const char *path_resolve(Context *cx, const char *path); // absolute, without links; NULL if absent
bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool path_is_same(const char *a, const char *b); // one file, under whatever names
// Returns the folders that it made, outermost first. A failure shows when `path` is created.
Words path_create_parents(Context *cx, const char *path);

// Whether a file is empty or begins with `prefix`, as one that may be overwritten does.
bool file_is_empty_or_starts_with(const char *path, const char *prefix);
bool file_try_read(Context *cx, const char *path, const char **out_bytes, size_t *out_size);
// The start of what a child wrote, if there is such a file.
void file_copy_to_log(Context *cx, const char *path);
// Both create the folders on the way. The first leaves the cause of a failure in errno.
bool file_try_write(Context *cx, const char *path, const void *bytes, size_t size);
void file_write(Context *cx, const char *path, const void *bytes, size_t size);
bool file_try_write_at(int file, int64_t position, const void *bytes, size_t size);
void file_move(Context *cx, const char *from, const char *to);

Words folder_list(Context *cx, const char *path); // sorted; empty if it cannot be read
