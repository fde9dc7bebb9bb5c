// Keeps this library out of the variables that a process sees, and puts it into those of the programs that it starts.
#include "observer.h"

size_t count(char *const *list) {
  size_t number = 0;
  while (list && list[number]) number++;
  return number;
}

// `name` ends in `=`.
const char *value_in(char *const *env, const char *name) {
  for (; env && *env; env++) {
    if (starts_with(*env, name)) return *env + strlen(name);
  }
  return NULL;
}

// Takes this library out of a value of `LD_PRELOAD`, and says whether the job had set the variable at all.
static bool strip(char *list) {
  char *ours = strstr(list, config.library);
  if (!ours) return true;
  const char *rest = ours + strlen(config.library);
  if (ours == list && !*rest) return false;
  if (ours == list) rest++;
  else ours--;
  memmove(ours, rest, strlen(rest) + 1);
  return true;
}

// Gives the environment back the form in which the parent passed it on, and returns the value of `ORDERS`. The list is
// edited where it lies, since `main` gets it as an argument too.
const char *take_orders(void) {
  const char *orders = value_in(environ, ORDERS);
  orders = orders ? orders : "";
  char **kept = environ;
  for (char **each = environ; each && *each; each++) {
    bool is_preload = starts_with(*each, PRELOAD) && *orders != KEEP_PRELOAD;
    if (is_preload ? strip(*each + strlen(PRELOAD)) : !starts_with(*each, ORDERS)) *kept++ = *each;
  }
  while (kept && *kept) *kept++ = NULL;
  return orders;
}

// The bytes of text that `inject` needs.
size_t room_to_inject(char *const *env) {
  const char *own = value_in(env, PRELOAD);
  return sizeof PRELOAD + (own ? strlen(own) : 0) + sizeof config.library + 1;
}

// Fills `list`, which has room for three more than `env`, with the variables that get a program observed. `orders` is
// a whole variable, or null.
void inject(char *const *env, const char *orders, char **list, char *text) {
  const char *own = value_in(env, PRELOAD);
  char *end = stpcpy(stpcpy(text, PRELOAD), own ? own : "");
  // The job's own libraries stay first, as a sanitizer's must be.
  if (!strstr(text, config.library)) strcpy(stpcpy(end, own ? ":" : ""), config.library);
  for (; env && *env; env++) *list++ = starts_with(*env, PRELOAD) ? text : *env;
  if (!own) *list++ = text;
  *list++ = (char *)orders;
  *list = NULL;
}
