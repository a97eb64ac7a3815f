/*
 * errors.h
 *		The SQLSTATEs that lockfence defines.
 */
#ifndef LOCKFENCE_ERRORS_H
#define LOCKFENCE_ERRORS_H

#define ERRCODE_LF_STALE_TOKEN MAKE_SQLSTATE('L', 'F', '0', '0', '1')
#define ERRCODE_LF_NO_TOKEN MAKE_SQLSTATE('L', 'F', '0', '0', '2')
#define ERRCODE_LF_NOT_CONFIRMED MAKE_SQLSTATE('L', 'F', '0', '0', '3')
#define ERRCODE_LF_NO_KEEPER MAKE_SQLSTATE('L', 'F', '0', '0', '4')
#define ERRCODE_LF_RUN_COMPLETE MAKE_SQLSTATE('L', 'F', '0', '0', '5')

#endif
