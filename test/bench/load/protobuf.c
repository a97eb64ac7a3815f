/* As much of Protocol Buffers' wire format as etcd's messages need. */
#include "protobuf.h"

#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define WIRE_NUMBER 0
#define WIRE_BYTES 2
#define MOST_VARINT_BYTES 10

void
buffer_append(Buffer *buffer, const void *data, size_t length)
{
	if (buffer->length + length > buffer->capacity)
	{
		buffer->capacity = 2 * (buffer->length + length);
		buffer->data = realloc(buffer->data, buffer->capacity);
		if (!buffer->data)
			err(EXIT_FAILURE, "realloc");
	}
	memcpy(buffer->data + buffer->length, data, length);
	buffer->length += length;
}

void
buffer_consume(Buffer *buffer, size_t length)
{
	buffer->length -= length;
	memmove(buffer->data, buffer->data + length, buffer->length);
}

static void
put_varint(Buffer *buffer, uint64_t number)
{
	uint8_t bytes[MOST_VARINT_BYTES];
	size_t length = 0;

	for (; number >= 0x80; number >>= 7)
		bytes[length++] = (uint8_t) (number | 0x80);
	bytes[length++] = (uint8_t) number;
	buffer_append(buffer, bytes, length);
}

void
put_number(Buffer *buffer, int field, uint64_t number)
{
	put_varint(buffer, field << 3 | WIRE_NUMBER);
	put_varint(buffer, number);
}

void
put_text(Buffer *buffer, int field, const char *text)
{
	size_t start = open_message(buffer, field);

	buffer_append(buffer, text, strlen(text));
	close_message(buffer, start);
}

size_t
open_message(Buffer *buffer, int field)
{
	put_varint(buffer, field << 3 | WIRE_BYTES);
	return buffer->length;
}

/* The length is written at the end, and then moved to the front. */
void
close_message(Buffer *buffer, size_t start)
{
	size_t length = buffer->length - start;
	uint8_t prefix[MOST_VARINT_BYTES];
	size_t prefix_length;

	put_varint(buffer, length);
	prefix_length = buffer->length - start - length;
	memcpy(prefix, buffer->data + start + length, prefix_length);
	memmove(buffer->data + start + prefix_length, buffer->data + start, length);
	memcpy(buffer->data + start, prefix, prefix_length);
}

static Bytes
take(Bytes *message, uint64_t length)
{
	Bytes taken = {message->data, length};

	if (length > message->length)
		errx(EXIT_FAILURE, "a message is cut short");
	message->data += length;
	message->length -= length;
	return taken;
}

static uint64_t
take_varint(Bytes *message)
{
	uint64_t number = 0;

	for (int shift = 0; shift < 64; shift += 7)
	{
		uint8_t byte = *take(message, 1).data;

		number |= (uint64_t) (byte & 0x7F) << shift;
		if (byte < 0x80)
			break;
	}
	return number;
}

/* Goes to the field's number or length.  False if the field does not come. */
static bool
find_field(Bytes *message, int field)
{
	while (message->length > 0)
	{
		uint64_t tag = take_varint(message);

		if (tag >> 3 == (uint64_t) field)
			return true;
		if ((tag & 7) == WIRE_BYTES)
			take(message, take_varint(message));
		else if ((tag & 7) == WIRE_NUMBER)
			take_varint(message);
		else
			errx(EXIT_FAILURE, "a message has a field of an unknown type");
	}
	return false;
}

uint64_t
get_number(Bytes message, int field)
{
	return find_field(&message, field) ? take_varint(&message) : 0;
}

Bytes
take_bytes(Bytes *message, int field)
{
	return find_field(message, field) ? take(message, take_varint(message)) : (Bytes){0};
}

Bytes
get_bytes(Bytes message, int field)
{
	return take_bytes(&message, field);
}
