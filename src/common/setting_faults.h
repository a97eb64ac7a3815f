/*
 * setting_faults.h
 *		Settings that were stored although they cannot be read.
 */
#ifndef LOCKFENCE_SETTING_FAULTS_H
#define LOCKFENCE_SETTING_FAULTS_H

#include "common/setting_sources.h"

/* Raises 22023 unless the setting takes that value. The assignment may be NULL. */
extern void lf_require_valid(const Assignment *assignment);

#endif
