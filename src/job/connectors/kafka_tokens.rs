//! Recognises the Kafka logins whose token pfpipe fetches itself, by the Java client's properties for them.

use super::java_properties::jaas_options;
use crate::clients::aws::{self, Identity, Role};
use crate::job::options::Options;
use crate::runtime::error::{Error, Result};
use crate::runtime::secret::Secret;

pub const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const JAAS: &str = "sasl.jaas.config";
const MECHANISMS: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];
const HANDLERS: [&str; 2] = ["sasl.client.callback.handler.class", "sasl.login.callback.handler.class"];

/// Takes the properties that describe it out of `options`, and leaves the mechanism OAUTHBEARER.
pub fn take(options: &mut Options) -> Result<Option<Secret>> {
    let mechanism = options.text(MECHANISMS[0])?.or(options.text(MECHANISMS[1])?).unwrap_or_default().to_uppercase();
    let mut is_msk = mechanism == "AWS_MSK_IAM";
    for handler in HANDLERS {
        is_msk |= options.text(handler)?.is_some_and(|class| class.starts_with("software.amazon.msk.auth.iam."));
    }
    let file = options.text(ENDPOINT)?.filter(|url| url.starts_with("file:"));
    let token = match file {
        _ if is_msk => msk(options)?,
        Some(url) => from_file(options, &url)?,
        None => return Ok(None),
    };
    options.retain(|key| ![&[ENDPOINT, JAAS][..], &MECHANISMS, &HANDLERS].concat().contains(&key));
    *options = options.clone().with(&options.at, [(MECHANISMS[0], "OAUTHBEARER")])?;
    Ok(Some(token))
}

fn msk(options: &Options) -> Result<Secret> {
    let module = jaas_options(&options.text(JAAS)?.unwrap_or_default());
    let option = |name: &str| module.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone());
    if option("awsRoleAccessKeyId").is_some() {
        return Err(options.error(JAAS, "give the keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
    }
    let role = option("awsRoleArn").map(|arn| Role {
        arn,
        session: option("awsRoleSessionName"),
        external_id: option("awsRoleExternalId"),
        region: option("awsStsRegion"),
    });
    let region = options.list("bootstrap.servers", &[','])?.iter().find_map(|broker| region_of(broker));
    Ok(aws::tokens(aws::Login::Msk, region, Identity { profile: option("awsProfileName"), role }))
}

/// `eu-west-1` of `b-1.clicks.a1b2c3.c2.kafka.eu-west-1.amazonaws.com:9098`.
fn region_of(broker: &str) -> Option<String> {
    let (service, region) = broker.split_once(".amazonaws.com")?.0.rsplit_once('.')?;
    (service.ends_with(".kafka") || service.ends_with(".kafka-serverless")).then(|| region.into())
}

fn from_file(options: &Options, url: &str) -> Result<Secret> {
    let has_extensions = options.text(JAAS)?.is_some_and(|module| module.contains("extension_"));
    if has_extensions || options.text("sasl.oauthbearer.extensions")?.is_some() {
        return Err(options.error(ENDPOINT, "a token from a file can't have SASL extensions; use an https endpoint"));
    }
    let path = url::Url::parse(url).ok().and_then(|url| url.to_file_path().ok());
    let path = path.ok_or_else(|| options.error(ENDPOINT, "expected a URL such as file:///var/run/secrets/token"))?;
    Ok(Secret::new(move || match std::fs::read_to_string(&path) {
        Ok(text) if text.trim().is_empty() => Err(Error::runtime(format!("{} is empty", path.display()))),
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim().into()),
        Err(error) => Err(Error::runtime(format!("can't read {}: {error}", path.display()))),
    }))
}

#[cfg(test)]
mod tests {
    use super::region_of;

    #[test]
    fn a_brokers_name_tells_its_region() {
        assert_eq!(region_of("b-1.clicks.a1b2c3.c2.kafka.eu-west-1.amazonaws.com:9098").unwrap(), "eu-west-1");
        assert_eq!(region_of("boot-x.c1.kafka-serverless.cn-north-1.amazonaws.com.cn:9098").unwrap(), "cn-north-1");
        assert_eq!(region_of("front-1.elb.amazonaws.com:9098"), None);
    }
}
