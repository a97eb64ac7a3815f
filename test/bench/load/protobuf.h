/* As much of Protocol Buffers' wire format as etcd's messages need. */
#ifndef LOAD_PROTOBUF_H
#define LOAD_PROTOBUF_H

#include <stddef.h>
#include <stdint.h>

/* Bytes that are being written.  It grows as needed, and starts zeroed. */
typedef struct Buffer
{
	uint8_t *data;
	size_t length;
	size_t capacity;
} Buffer;

/* Bytes that are being read.  An absent field has no data. */
typedef struct Bytes
{
	const uint8_t *data;
	size_t length;
} Bytes;

extern void buffer_append(Buffer *buffer, const void *data, size_t length);
extern void buffer_consume(Buffer *buffer, size_t length);

extern void put_number(Buffer *buffer, int field, uint64_t number);
extern void put_text(Buffer *buffer, int field, const char *text);

/* What is put between these two is a nested message.  The second takes the first one's result. */
extern size_t open_message(Buffer *buffer, int field);
extern void close_message(Buffer *buffer, size_t start);

/* Zero if the field is absent. */
extern uint64_t get_number(Bytes message, int field);
extern Bytes get_bytes(Bytes message, int field);

/* For a repeated field: returns its next value, and leaves the rest of the message. */
extern Bytes take_bytes(Bytes *message, int field);

#endif
