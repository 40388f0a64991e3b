-- The shared bucket, by the rules in bucket.py. One run is one atomic step.
-- KEYS: the bucket (a hash); its open reservations (a sorted set, scored by when each was made).
-- ARGV: one JSON object, written by shared.py.
local call = cjson.decode(ARGV[1])
local DAY = 86400

local now = call.now
if not now then
  local time = redis.call('TIME')
  now = time[1] + time[2] / 1e6
end

local saved = redis.call('HMGET', KEYS[1], 'at', 'tokens', 'requests', 'spent',
  'claim', 'claim_rank', 'claim_until', 'tokens_at', 'requests_at')
local at = tonumber(saved[1]) or now
now = math.max(now, at)
local today = math.floor(now / DAY)
local spent = math.floor(at / DAY) == today and tonumber(saved[4]) or 0
local claim, claim_rank, claim_until = saved[5] or '', tonumber(saved[6]) or 0, tonumber(saved[7]) or 0

local function meter(level, since, per_minute)
  local rate = per_minute / 60
  local burst = rate * call.burst_seconds
  local refill = (now - (tonumber(since) or now)) * rate
  return {rate = rate, burst = burst, level = math.min((tonumber(level) or 0) + refill, burst)}
end
local tokens = meter(saved[2], saved[8], call.tokens_per_minute)
local requests = meter(saved[3], saved[9], call.requests_per_minute)

local function take(id, amount, rank, insist)
  if redis.call('ZSCORE', KEYS[2], id) then return 0 end
  if call.tokens_per_day > 0 and spent + amount > call.tokens_per_day then
    return DAY - now % DAY
  end
  if now < claim_until and claim ~= id and claim_rank >= rank then return claim_until - now end

  local costs = {{tokens, amount}, {requests, 1}}
  local wait = 0
  for _, cost in ipairs(costs) do
    local m = cost[1]
    if m.rate > 0 then
      local need = math.min(cost[2] + (rank == 0 and call.margin * m.burst or 0), m.burst)
      wait = math.max(wait, (need - m.level) / m.rate)
    end
  end
  if wait > 1e-6 then
    if insist then claim, claim_rank, claim_until = id, rank, now + call.claim_seconds end
    return wait
  end

  for _, cost in ipairs(costs) do
    if cost[1].rate > 0 then cost[1].level = cost[1].level - cost[2] end
  end
  spent = spent + amount
  redis.call('ZADD', KEYS[2], string.format('%.6f', now), id)
  if claim == id then claim_until = 0 end
  return 0
end

local function settle(id, refund)
  local made = redis.call('ZSCORE', KEYS[2], id)
  if not made then return end
  redis.call('ZREM', KEYS[2], id)
  if tokens.rate > 0 then tokens.level = math.min(tokens.level + refund, tokens.burst) end
  if math.floor(made / DAY) == today then spent = spent - refund end
end

local wait = call.take and take(unpack(call.take)) or 0
if call.settle then
  for _, bill in ipairs(call.settle) do settle(unpack(bill)) end
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now - call.open_seconds)
end

-- Redis would cut a Lua number to an integer or to 14 digits, so numbers leave as text.
local function text(number) return string.format('%.17g', number) end
redis.call('HSET', KEYS[1], 'format', 1, 'at', text(now), 'spent', text(spent),
  'claim', claim, 'claim_rank', claim_rank, 'claim_until', text(claim_until))
-- A caller that has no such limit must not empty the meter for those that do.
for name, m in pairs({tokens = tokens, requests = requests}) do
  if m.rate > 0 then redis.call('HSET', KEYS[1], name, text(m.level), name .. '_at', text(now)) end
end
return {text(wait), text(tokens.level), text(spent)}
