<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
<testsuite name="netsplit hunt: {{ subject }}" tests="{{ cases|length }}" failures="{{ runs.invalid|default(0) }}" errors="{{ runs.failed|default(0) }}" skipped="{{ runs.unknown|default(0) }}">
{%- for case in cases %}
  <testcase classname="netsplit.hunt" name="seed {{ case.seed }}" time="{{ case.seconds }}">
    {%- if case.element %}<{{ case.element }} message="{{ case.message }}">{{ case.text }}</{{ case.element }}>{% endif -%}
  </testcase>
{%- endfor %}
</testsuite>
</testsuites>
