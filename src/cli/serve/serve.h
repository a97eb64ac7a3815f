/*
 * serve.h
 *		"lockfence serve": the locks over HTTP.
 */
#ifndef LOCKFENCE_SERVE_H
#define LOCKFENCE_SERVE_H

/* argv[0] is "serve". Returns the exit code. */
extern int serve_main(int argc, char **argv);

#endif
