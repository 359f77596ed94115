-- A write that also changes indexes. It follows entry.lua, and write.lua as the function `write`.
-- KEYS: those of write.lua, then each index's entries and order.
-- ARGV: those of write.lua; then for each key its field, or "" if it is in no index, and its entry for each
--       index, or "" for a delete; then the count of indexes.
local indexes = tonumber(ARGV[#ARGV])
local count = #KEYS - 2 * indexes
local written_keys = {}
for i = 1, count do written_keys[i] = KEYS[i] end
local result = write(written_keys)
if type(result) ~= 'string' then return result end

for at = 4 * count + 1, #ARGV - 1, indexes + 1 do
  for i = 1, ARGV[at] == '' and 0 or indexes do
    -- The value is written, so nothing may fail the call now. A follower finds an entry that was not set.
    local entry = ARGV[at + i]
    pcall(set_entry, KEYS[count + 2 * i - 1], KEYS[count + 2 * i], ARGV[at], entry ~= '' and entry)
  end
end
return result
