# For openEuler 24.03 LTS. packaging/build-rpm.sh makes both sources and runs rpmbuild.
# Slackwater lives in an environment of its own, since the distribution's libraries are too old.

%{!?python:%global python /usr/bin/python3}
%{!?_unitdir:%global _unitdir /usr/lib/systemd/system}
# Files that get no bytecode, as a regular expression. Slackwater never loads this large package.
%{!?uncompiled:%global uncompiled /kubernetes/aio/}
%global python_abi %(%{python} -c 'import sys; print(*sys.version_info[:2], sep=".")')
%global home /usr/lib/slackwater

# The wheels are finished builds: stripping breaks some of them.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name:           slackwater
Version:        0.1.0
Release:        1%{?dist}
Summary:        Fill idle servers with batch work without hurting online services
# The bundled libraries' licenses are in their .dist-info directories.
License:        Apache-2.0
Source0:        slackwater-%{version}.tar.gz
Source1:        slackwater-wheels-%{version}.tar

BuildRequires:  python3 >= 3.11
BuildRequires:  python3-pip
AutoReqProv:    no
Requires:       python(abi) = %{python_abi}
Requires:       libstdc++
Requires:       systemd

%description
Slackwater is a node agent that gives online work priority over offline work,
through cgroups. It manages Kubernetes pods and systemd units.

%prep
%setup -q -a 1

%install
site=%{home}/lib/python%{python_abi}/site-packages
mkdir -p %{buildroot}%{home}/bin %{buildroot}%{_bindir} %{buildroot}%{_sysconfdir}/slackwater
ln -s %{python} %{buildroot}%{home}/bin/python3
echo "home = $(dirname %{python})" > %{buildroot}%{home}/pyvenv.cfg
%{python} -m pip install -q --no-index --no-deps --no-compile --target %{buildroot}$site wheels/*.whl
rm -rf %{buildroot}$site/bin
# Hashes, because the package does not keep the times by which Python would check its bytecode.
%{python} -m compileall -q -j0 --invalidation-mode checked-hash -x '%{uncompiled}' \
    -s %{buildroot} -p / %{buildroot}$site

cat > %{buildroot}%{_bindir}/slackwater <<END
#!%{home}/bin/python3 -I
from slackwater.cli import main

raise SystemExit(main())
END
chmod 755 %{buildroot}%{_bindir}/slackwater

install -D -m 644 -t %{buildroot}%{_unitdir} systemd/*
echo '{}' > %{buildroot}%{_sysconfdir}/slackwater/config.json
%{buildroot}%{home}/bin/python3 -IB packaging/completion.py completion
rm -r %{buildroot}$site/shtab*
install -D -m 644 -t %{buildroot}%{_datadir}/bash-completion/completions completion/slackwater
install -D -m 644 -t %{buildroot}%{_datadir}/zsh/site-functions completion/_slackwater

%check
%{buildroot}%{home}/bin/python3 -IB -m slackwater config check config.example.json > /dev/null

%preun
# On removal only: an upgrade must leave the marks in place.
if [ $1 -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now slackwater.service || :
    slackwater restore || echo "slackwater: some values stay as they are until the next boot" >&2
fi

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ $1 -eq 0 ] || systemctl try-restart slackwater.service || :
fi

%files
%license LICENSE
%doc README.md CHANGELOG.md config.example.json docs
%{_bindir}/slackwater
%{home}
%{_unitdir}/slackwater.service
%{_unitdir}/slackwater_offline.slice
%dir %{_sysconfdir}/slackwater
%config(noreplace) %{_sysconfdir}/slackwater/config.json
%{_datadir}/bash-completion/completions/slackwater
%{_datadir}/zsh/site-functions/_slackwater
