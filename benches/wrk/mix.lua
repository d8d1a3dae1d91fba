-- Half linearizable reads and half writes of one key, as `--mix 1:1:0` sends them.
local key = '"key":"bmV0c3BsaXQvMA=="'
local requests, turn = {}, 0

function init()
  requests[0] = wrk.format("POST", "/v3/kv/range", nil, "{" .. key .. "}")
  requests[1] = wrk.format("POST", "/v3/kv/put", nil, "{" .. key .. ',"value":"MTIzNDU2"}')
end

function request()
  turn = turn + 1
  return requests[turn % 2]
end
