/* A stand-in for RedisJSON, which no registry that the tests use has. It holds only the documents that Dapr
 * writes, {"data":...,"version":N} with an optional "first-write":0 at the end, and knows only their paths. */
#include <stdlib.h>
#include <string.h>

#define MODULE_API(X) \
  X(void, SetModuleAttribs, (void *, const char *, int, int)) \
  X(int, CreateCommand, (void *, const char *, void *, const char *, int, int, int)) \
  X(void *, CreateDataType, (void *, const char *, int, void *)) \
  X(void *, OpenKey, (void *, void *, int)) \
  X(void, AutoMemory, (void *)) \
  X(int, KeyType, (void *)) \
  X(void *, ModuleTypeGetType, (void *)) \
  X(void *, ModuleTypeGetValue, (void *)) \
  X(int, ModuleTypeSetValue, (void *, void *, void *)) \
  X(const char *, StringPtrLen, (void *, size_t *)) \
  X(int, ReplyWithError, (void *, const char *)) \
  X(int, ReplyWithNull, (void *)) \
  X(int, ReplyWithStringBuffer, (void *, const char *, size_t))
#define DECLARE(result, name, arguments) static result(*name) arguments;
#define LOOK_UP(result, name, arguments) look_up("RedisModule_" #name, &name);
MODULE_API(DECLARE)

static void *type;

static const char *last(const char *text, const char *word) {
  const char *found = NULL;
  while ((text = strstr(text, word))) found = text++;
  return found;
}

static int set(void *context, void **words, int count) {
  AutoMemory(context);
  ModuleTypeSetValue(OpenKey(context, words[1], 3), type, strdup(StringPtrLen(words[3], NULL)));
  return ReplyWithStringBuffer(context, "OK", 2);
}

/* JSON.TYPE too: the driver asks it only whether the path exists. */
static int get(void *context, void **words, int count) {
  AutoMemory(context);
  void *key = OpenKey(context, words[1], 1);
  if (!KeyType(key)) return ReplyWithNull(context);
  if (ModuleTypeGetType(key) != type) return ReplyWithError(context, "Existing key has wrong Redis type");
  const char *text = ModuleTypeGetValue(key), *path = StringPtrLen(words[count - 1], NULL);
  const char *version = last(text, ",\"version\":");
  if (!strcmp(path, ".")) return ReplyWithStringBuffer(context, text, strlen(text));
  if (!strcmp(path, ".version") && version)
    return ReplyWithStringBuffer(context, version + 11, strcspn(version + 11, ",}"));
  if (!strcmp(path, ".data") && version && !strncmp(text, "{\"data\":", 8))
    return ReplyWithStringBuffer(context, text + 8, version - text - 8);
  if (!strcmp(path, "[\"first-write\"]") && version && strstr(version, "first-write"))
    return ReplyWithStringBuffer(context, "0", 1);
  return ReplyWithError(context, "ERR Path does not exist");
}

int RedisModule_OnLoad(void *context) {
  int (*look_up)(const char *, void *) = *(void **)context;
  MODULE_API(LOOK_UP)
  SetModuleAttribs(context, "ReJSON", 1, 1);
  void *methods[] = {(void *)1, NULL, NULL, NULL, NULL, NULL, free}; /* a version, then callbacks */
  type = CreateDataType(context, "ReJSON-RL", 0, methods);
  return CreateCommand(context, "json.set", set, "write deny-oom", 1, 1, 1) ||
         CreateCommand(context, "json.get", get, "readonly", 1, 1, 1) ||
         CreateCommand(context, "json.type", get, "readonly", 1, 1, 1);
}
