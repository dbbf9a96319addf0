{% set cases = judgement.contracts["candidate"].cases if "candidate" in judgement.contracts else [] %}
<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="m3gate {{ judgement.name }}">
  <testsuite name="gate" tests="{{ judgement.checks | length + judgement.is_probe_disabled | int }}" skipped="{{ judgement.is_probe_disabled | int }}" failures="{{ judgement.checks | selectattr('verdict', 'eq', 'FAIL') | list | length }}" errors="{{ judgement.checks | selectattr('verdict', 'eq', 'INCONCLUSIVE') | list | length }}">
  {% for check in judgement.checks %}
    <testcase classname="{{ check.stage }}" name="{{ check.subject }}">
    {% if check.verdict == "FAIL" %}
      <failure message="{{ check.detail }}">{{ check.evidence }}</failure>
    {% elif check.verdict == "INCONCLUSIVE" %}
      <error type="INCONCLUSIVE" message="{{ check.detail }}">{{ check.evidence }}</error>
    {% endif %}
    </testcase>
  {% endfor %}
  {% if judgement.is_probe_disabled %}
    <testcase classname="cross-scoring" name="all pairs">
      <skipped message="{{ judgement.headline }}"/>
    </testcase>
  {% endif %}
  </testsuite>
  <testsuite name="candidate contracts" tests="{{ cases | length }}" failures="{{ cases | selectattr('status', 'eq', 'failed') | list | length }}" skipped="{{ cases | selectattr('status', 'in', ('skipped', 'waived')) | list | length }}">
  {% for case in cases %}
    <testcase classname="{{ case.op }}" name="{{ case.name }}" time="{{ case.seconds | round(3) }}">
    {% if case.status == "failed" %}
      <failure message="{{ case.detail }}">{{ case.repeat }}</failure>
    {% elif case.status != "passed" %}
      <skipped message="{{ case.detail }}"/>
    {% endif %}
    </testcase>
  {% endfor %}
  </testsuite>
</testsuites>
