-- Grants tokens from a quota. This is GCRA with the state in tokens rather than
-- time, so that it means the same to members whose rates differ. A level below
-- zero is a debt: tokens that were granted to be used later.
--
-- Returns the tokens granted, the seconds until they may be used, the level
-- that is left, the seconds that a pause has to run, and 1 if the key is new.
local key = KEYS[1]
local rate, burst, spare, fair = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local need, waiting, extra = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local patience, unspent, owed, if_lost = tonumber(ARGV[8]), tonumber(ARGV[9]), tonumber(ARGV[10]), tonumber(ARGV[11])

local stored = redis.call('HMGET', key, 'level', 'at', 'paused')
local level, at = number(stored[1]), number(stored[2])
local new = not level or not at
if new then level, at = if_lost, micros end
level = math.min(burst, level + rate * (math.max(micros - at, 0) / 1000000))
level = math.min(burst, level - owed) -- which is negative for a refund
local paused = math.max((number(stored[3]) or 0) - now, 0) / 1000

local grant, wait = 0, 0
if need > 0 and paused == 0 then
  -- Members may still hold up to spare tokens from earlier, so that much of the
  -- burst is kept back. Only a call too heavy for the rest may reach into it.
  local have = math.min(level + unspent, burst - spare)
  if need > burst - spare then
    have, grant = math.min(level + unspent, burst), need
  else
    local batch = waiting
    if have < need then
      batch = waiting + extra
      -- A busy member whose calls cannot wait gets a batch for those to come.
      if extra >= 2 * need then patience = math.max(patience, spare / rate) end
    end
    local in_hand = math.min(waiting + extra, have)
    local on_credit = math.min(batch, fair, have + rate * patience / 2)
    grant = math.floor(math.max(need, in_hand, on_credit))
  end
  wait = math.max(grant - have, 0) / rate
  if wait > patience then
    grant, wait = 0, 0
  else
    level = have - grant
  end
end

if new or grant > 0 or owed ~= 0 or at > micros then -- the last, if the clock went back
  redis.call('HSET', key, 'level', string.format('%.9f', level), 'at', whole(micros))
end
-- A bucket that is full again needs no key. Its life is never shortened, since
-- a member with a lower rate would take that for an eviction.
keep(key, math.min(math.max((burst - level) / rate, paused), 1e8) * 1000 + 1000)
return {whole(grant), string.format('%.9f', wait), string.format('%.9f', level), string.format('%.3f', paused), new and '1' or '0'}
