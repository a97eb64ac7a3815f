/*
 * text_file.h
 *		Reading the small files that hold secrets and certificates.
 *
 * The files must be UTF-8. Both functions return the text without its byte order
 * mark, for the caller to free, or NULL after a message.
 */
#ifndef LOCKFENCE_SERVE_TEXT_FILE_H
#define LOCKFENCE_SERVE_TEXT_FILE_H

extern char *text_file_read(const char *path);

/* The file must have a PEM block with that label. */
extern char *text_file_read_pem(const char *path, const char *label);

#endif
