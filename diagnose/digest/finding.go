package digest

import (
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

func encodeFinding(e *encoder, v diagnose.Finding) finding {
	return finding{
		Kind: string(v.Kind), Severity: string(v.Severity), Confidence: string(v.Confidence), Process: uint32(v.Process), PID: v.PID,
		Pool: encodePool(v.Pool), Phase: v.Phase, Site: encodeFrame(e, v.Site), Caller: encodeFrame(e, v.Caller),
		Native: encodeFrame(e, v.Native), Stack: e.stack(v.Stack), Bytes: v.Bytes, BytesPerStep: v.BytesPerStep,
		FirstStep: v.FirstStep, BytesPerSecond: v.BytesPerSecond, Period: v.Period, Also: eachWith(e, v.Also, encodePart),
		Summed: v.Summed, Blurred: v.Blurred, Estimated: v.Estimated, Swells: v.Swells, Blockless: v.Blockless,
		SpareCache: v.SpareCache, Forecast: optional(v.Forecast, encodeForecast), Sketch: optional(v.Sketch, encodeSketch),
		Evidence: e.facts(v.Evidence), Advice: encodeAdvice(v.Advice), Holders: each(v.Holders, encodeHolder),
		HolderStep: v.HolderStep, Failure: v.Failure, Otherwise: string(v.Otherwise),
		Postmortem: optionalWith(e, v.Postmortem, encodePostmortem), Release: optional(v.Release, encodeRelease),
	}
}

func decodeFinding(d *decoder, v finding) diagnose.Finding {
	return diagnose.Finding{
		Kind: diagnose.Kind(v.Kind), Severity: diagnose.Severity(v.Severity), Confidence: diagnose.Confidence(v.Confidence),
		Process: record.ProcessID(v.Process), PID: v.PID, Pool: decodePool(v.Pool), Phase: v.Phase, Site: decodeFrame(d, v.Site),
		Caller: decodeFrame(d, v.Caller), Native: decodeFrame(d, v.Native), Stack: d.stack(v.Stack), Bytes: v.Bytes,
		BytesPerStep: v.BytesPerStep, FirstStep: v.FirstStep, BytesPerSecond: v.BytesPerSecond, Period: v.Period,
		Also: eachWith(d, v.Also, decodePart), Summed: v.Summed, Blurred: v.Blurred, Estimated: v.Estimated, Swells: v.Swells,
		Blockless: v.Blockless, SpareCache: v.SpareCache, Forecast: optional(v.Forecast, decodeForecast),
		Sketch: optional(v.Sketch, decodeSketch), Evidence: d.facts(v.Evidence), Advice: decodeAdvice(v.Advice),
		Holders: each(v.Holders, decodeHolder), HolderStep: v.HolderStep, Failure: v.Failure,
		Otherwise: diagnose.Severity(v.Otherwise), Postmortem: optionalWith(d, v.Postmortem, decodePostmortem),
		Release: optional(v.Release, decodeRelease),
	}
}

func encodePart(e *encoder, v diagnose.Part) part {
	return part{
		Pool: encodePool(v.Pool), Phase: v.Phase, Site: encodeFrame(e, v.Site), Caller: encodeFrame(e, v.Caller), Bytes: v.Bytes,
		BytesPerStep: v.BytesPerStep, Included: v.Included,
	}
}

func decodePart(d *decoder, v part) diagnose.Part {
	return diagnose.Part{
		Pool: decodePool(v.Pool), Phase: v.Phase, Site: decodeFrame(d, v.Site), Caller: decodeFrame(d, v.Caller), Bytes: v.Bytes,
		BytesPerStep: v.BytesPerStep, Included: v.Included,
	}
}

func encodeForecast(v diagnose.Forecast) forecast {
	return forecast{Scope: string(v.Scope), Subject: v.Subject, Room: v.Room, Seconds: v.Seconds, Steps: v.Steps}
}

func decodeForecast(v forecast) diagnose.Forecast {
	return diagnose.Forecast{
		Scope: record.Scope(v.Scope), Subject: v.Subject, Room: v.Room, Seconds: v.Seconds, Steps: v.Steps,
	}
}

func encodeSketch(v diagnose.Sketch) sketch {
	return sketch{Levels: v.Levels, First: v.First, Last: v.Last, Of: string(v.Of)}
}

func decodeSketch(v sketch) diagnose.Sketch {
	return diagnose.Sketch{Levels: v.Levels, First: v.First, Last: v.Last, Of: diagnose.Measure(v.Of)}
}

func encodeAdvice(v diagnose.Advice) advice {
	return advice{
		Remedy: string(v.Remedy), Subject: v.Subject, More: each(v.More, asString[string, diagnose.Remedy]),
	}
}

func decodeAdvice(v advice) diagnose.Advice {
	return diagnose.Advice{
		Remedy: diagnose.Remedy(v.Remedy), Subject: v.Subject, More: each(v.More, asString[diagnose.Remedy, string]),
	}
}

func encodeRelease(v diagnose.Release) release {
	return release{
		Freeing: int64(v.Freeing), Regrowing: int64(v.Regrowing), Share: v.Share, Others: v.Others, Together: v.Together,
		Limit: v.Limit,
	}
}

func decodeRelease(v release) diagnose.Release {
	return diagnose.Release{
		Freeing: time.Duration(v.Freeing), Regrowing: time.Duration(v.Regrowing), Share: v.Share, Others: v.Others,
		Together: v.Together, Limit: v.Limit,
	}
}

func encodePostmortem(e *encoder, v diagnose.Postmortem) postmortem {
	return postmortem{
		Tensors:     each(v.Tensors, encodeTensorGroup),
		FailureKind: string(v.FailureKind), Scope: string(v.Scope), Subject: v.Subject, Used: v.Used, Limit: v.Limit, Wanted: v.Wanted,
		Count: v.Count, Sender: v.Sender, Program: v.Program, Users: each(v.Users, encodeLine), Missing: v.Missing,
		Recovered: v.Recovered, InPause: v.InPause, StepsFitted: v.StepsFitted, Held: eachWith(e, v.Held, encodeFailureUsage),
		Causes: eachWith(e, v.Causes, encodeCause), Innocent: v.Innocent, Roles: each(v.Roles, encodeRoleBytes), Savings: each(v.Savings, encodeSaving),
		Estimates: each(v.Estimates, encodeEstimate),
	}
}

func decodePostmortem(d *decoder, v postmortem) diagnose.Postmortem {
	return diagnose.Postmortem{
		Tensors:     each(v.Tensors, decodeTensorGroup),
		FailureKind: record.FailureKind(v.FailureKind), Scope: record.Scope(v.Scope), Subject: v.Subject, Used: v.Used, Limit: v.Limit,
		Wanted: v.Wanted, Count: v.Count, Sender: v.Sender, Program: v.Program, Users: each(v.Users, decodeLine), Missing: v.Missing,
		Recovered: v.Recovered, InPause: v.InPause, StepsFitted: v.StepsFitted, Held: eachWith(d, v.Held, decodeFailureUsage),
		Causes: eachWith(d, v.Causes, decodeCause), Innocent: v.Innocent, Roles: each(v.Roles, decodeRoleBytes), Savings: each(v.Savings, decodeSaving),
		Estimates: each(v.Estimates, decodeEstimate),
	}
}

func encodeFailureUsage(e *encoder, v diagnose.FailureUsage) failureUsage {
	return failureUsage{
		Failure: v.Failure, User: encodeUser(v.User), Layer: string(v.Layer), Phase: v.Phase, Site: encodeFrame(e, v.Site),
		Bytes: v.Bytes, Before: v.Before, Inferred: v.Inferred,
	}
}

func decodeFailureUsage(d *decoder, v failureUsage) diagnose.FailureUsage {
	return diagnose.FailureUsage{
		Failure: v.Failure, User: decodeUser(v.User), Layer: record.Layer(v.Layer), Phase: v.Phase, Site: decodeFrame(d, v.Site),
		Bytes: v.Bytes, Before: v.Before, Inferred: v.Inferred,
	}
}

func encodeCause(e *encoder, v diagnose.Cause) cause {
	return cause{Kind: string(v.Kind), Site: encodeFrame(e, v.Site), PID: v.PID}
}

func decodeCause(d *decoder, v cause) diagnose.Cause {
	return diagnose.Cause{Kind: diagnose.Kind(v.Kind), Site: decodeFrame(d, v.Site), PID: v.PID}
}
