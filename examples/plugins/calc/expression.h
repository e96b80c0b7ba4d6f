// Arithmetic expressions.
#ifndef EXPRESSION_H
#define EXPRESSION_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  double value;
  const char *problem; // NULL if there is a value
  size_t position;     // of the problem, in bytes
} calculation;

// Gives a variable's value, or returns false if there is no such variable.
typedef bool variable_reader(const char *name, double *value);

calculation calculate(const char *text, variable_reader *read_variable);

// Reports whether an expression would take the name for a variable's.
bool is_variable_name(const char *name);

#endif
