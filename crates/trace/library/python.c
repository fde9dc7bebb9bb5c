// Logs the modules that Python seeks in each folder.
//
// Python lists a folder once and then looks names up in memory, so its system calls show neither which names it sought
// nor that the others do not matter. This wraps the method that does it, `FileFinder.find_spec`, through Python's stable
// C interface. In a process without these functions, listings count as they do for any program.
#include "observer.h"

typedef struct Object Object;
typedef struct {
  const char *name;
  void *function;
  int flags;
  const char *doc;
} MethodDefinition;
enum { TAKES_ARGUMENTS_AND_KEYWORDS = 3 };

#define WEAK extern __attribute__((weak, visibility("default")))
WEAK char _Py_NoneStruct;
WEAK int Py_AddPendingCall(int (*)(void *), void *);
WEAK void Py_DecRef(Object *);
WEAK void PyErr_Clear(void);
WEAK void *PyGILState_GetThisThreadState(void);
WEAK Object *PyImport_GetModuleDict(void);
WEAK Object *PyDict_GetItemString(Object *, const char *);
WEAK Object *PyObject_GetAttrString(Object *, const char *);
WEAK int PyObject_SetAttrString(Object *, const char *, Object *);
WEAK Object *PyObject_Call(Object *, Object *, Object *);
WEAK Object *PyCFunction_NewEx(MethodDefinition *, Object *, Object *);
WEAK Object *PyInstanceMethod_New(Object *);
WEAK Object *PyTuple_GetItem(Object *, ssize_t);
WEAK const char *PyUnicode_AsUTF8AndSize(Object *, ssize_t *);

// Whether the wrapper is in place, or Python has been asked to put it there.
static bool is_watching;

bool is_python(void) { return Py_AddPendingCall && PyUnicode_AsUTF8AndSize; }

static Object *find_spec(Object *original, Object *arguments, Object *keywords) {
  Object *finder = PyTuple_GetItem(arguments, 0), *module = PyTuple_GetItem(arguments, 1);
  Object *path = finder && module ? PyObject_GetAttrString(finder, "path") : NULL;
  ssize_t length = 0;
  const char *folder = path ? PyUnicode_AsUTF8AndSize(path, &length) : NULL;
  const char *name = folder ? PyUnicode_AsUTF8AndSize(module, NULL) : NULL;
  PyErr_Clear();
  bool was_muted = is_muted;
  is_muted = name;
  Object *spec = PyObject_Call(original, arguments, keywords);
  is_muted = was_muted;
  if (name && spec) {
    const char *dot = strrchr(name, '.');
    note_in((void *)spec == &_Py_NoneStruct ? MODULE_MISSING : MODULE_FOUND, folder, length, dot ? dot + 1 : name);
  }
  Py_DecRef(path);
  return spec;
}

static int wrap_finder(void *nothing) {
  static MethodDefinition definition = {"find_spec", find_spec, TAKES_ARGUMENTS_AND_KEYWORDS, NULL};
  Object *importlib = PyDict_GetItemString(PyImport_GetModuleDict(), "_frozen_importlib_external");
  Object *class = importlib ? PyObject_GetAttrString(importlib, "FileFinder") : NULL;
  Object *original = class ? PyObject_GetAttrString(class, "find_spec") : NULL;
  Object *function = original ? PyCFunction_NewEx(&definition, original, NULL) : NULL;
  Object *method = function ? PyInstanceMethod_New(function) : NULL;
  // Python looks at some files before it has its import machinery. The next look tries again.
  is_watching = method && PyObject_SetAttrString(class, "find_spec", method) == 0;
  PyErr_Clear();
  Object *owned[] = {method, function, original, class};
  for (size_t at = 0; at < LENGTH(owned); at++) Py_DecRef(owned[at]);
  return 0;
}

// Python looks at a folder before it first lists it. A pending call runs between two of its instructions.
void watch_imports(void) {
  if (!is_watching && shared && is_python() && PyGILState_GetThisThreadState()) {
    int saved = errno;
    is_watching = true;
    Py_AddPendingCall(wrap_finder, NULL);
    errno = saved;
  }
}
